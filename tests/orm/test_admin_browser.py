from contextlib import ExitStack

import pytest
from django.contrib.auth.models import User

from tests.operations.live_site import live_site
from tests.orm.articles import FORM, NOON, stored, write_article
from tests.project.models import Paragraph
from tests.support.browser import expect


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).click()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_two_people_edit_one_article(database, locked_site, browser):
    write_article()
    with live_site() as url, ExitStack() as stack:

        def open_as(name):
            User.objects.create_superuser(name, password="secret")
            page = stack.enter_context(browser.new_context(base_url=url)).new_page()
            page.goto(FORM)
            page.get_by_label("Username").fill(name)
            page.locator("#id_password").fill("secret")
            page.get_by_role("button", name="Log in").click()
            page.wait_for_url(f"**{FORM}")
            return page

        ann, bob = open_as("ann"), open_as("bob")
        ann.get_by_label("Title").fill("Ann's title")
        ann.get_by_label("Price").fill("4.50")
        ann.locator("#id_paragraph_set-0-text").fill("Ann's text")
        save(ann)

        bob.get_by_label("Title").fill("Bob's title")
        bob.get_by_label("Is public").check()
        bob.locator("#id_paragraph_set-0-text").fill("Bob's text")
        bob.get_by_role("link", name="Add another Paragraph").or_(
            bob.get_by_role("button", name="Add another Paragraph")
        ).click()
        bob.locator("#id_paragraph_set-3-text").fill("New")
        save(bob)

        expect(bob.locator(".messagelist")).to_contain_text("Nothing was saved")
        expect(bob.locator(".field-title")).to_contain_text("changed this to “Ann's title”")
        expect(bob.locator("#paragraph_set-0")).to_contain_text("changed this to “Ann's text”")
        expect(bob.get_by_label("Title")).to_have_value("Bob's title")
        expect(bob.get_by_label("Price")).to_have_value("4.50")
        assert stored("title", "is_public") == [("Ann's title", False)]

        save(bob)
        expect(bob.locator(".messagelist")).to_contain_text("changed successfully")
    expected = ("Bob's title", True, 4.5, " a\nb ", NOON)
    assert stored("title", "is_public", "price", "body", "due") == [expected]
    assert stored("text", model=Paragraph) == ["Bob's text", "p2", "New"]
