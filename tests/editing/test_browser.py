"""A hurried editor in Chromium, in Django's theme and in django-unfold."""

import pytest

from tests.support.browser import expect

LIST = "/admin/catalogue/product/"
FORM = f"{LIST}1/change/"


@pytest.fixture
def bob(project, ann, browser):
    with browser.new_context(base_url=project.url) as context:
        context.add_cookies([{"name": "sessionid", "value": project.session, "url": project.url}])
        yield context.new_page()


def field(page, name):
    return page.locator(f'[name="{name}"]').first


def save(page):
    with page.expect_navigation():
        field(page, "_save").click()


def expect_text(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def test_back_brings_no_old_value_back(ann, bob):
    bob.goto(FORM)
    field(bob, "name").fill("Cup")
    field(bob, "picture").select_option("clock")
    field(bob, "variant_set-0-name").fill("Pink")
    save(bob)
    ann.change("Product", 1, name="Beaker", picture="lamp")
    ann.change("Variant", 1, name="Green")
    bob.go_back()
    assert field(bob, "name").input_value() == "Beaker"
    bob.goto(f"{LIST}1/history/")
    ann.change("Product", 1, picture="mug")
    bob.go_back()
    field(bob, "price").fill("2")
    save(bob)
    assert ann.stored("Product", "name", "picture", "price") == [("Beaker", "mug", 2)]
    assert ann.stored("Variant", "name") == ["Green", "Blue"]


def test_nor_in_the_list(ann, bob):
    bob.goto(LIST)
    field(bob, "form-0-picture").select_option("clock")
    bob.goto(f"{LIST}1/history/")
    ann.change("Product", 1, picture="lamp")
    bob.go_back()
    field(bob, "form-0-price").fill("2")
    save(bob)
    assert ann.stored("Product", "picture", "price") == [("lamp", 2)]


def test_a_conflict_with_a_file_a_removed_row_and_reloads(ann, bob, tmp_path):
    manual = tmp_path / "manual.txt"
    manual.write_text("Fill it.")
    bob.goto(FORM)
    field(bob, "picture").select_option("clock")
    ann.change("Product", 1, picture="lamp")
    bob.reload()

    ann.change("Product", 1, price=5, tags=["a", "c", "d"])
    ann.delete("Variant", 1)
    field(bob, "price").fill("7")
    field(bob, "manual").set_input_files(manual)
    field(bob, "variant_set-1-name").fill("Navy")
    field(bob, "variant_set-2-name").fill("White")
    save(bob)
    bob.reload()  # This sends the form again.
    expect_text(bob, "Someone else has changed this to “5”")
    expect_text(bob, "“manual.txt” was not saved. Choose the file again.")
    expect(field(bob, "variant_set-0-name")).to_have_value("Navy")
    assert ann.stored("Product", "price", "manual") == [(5, "")]

    field(bob, "manual").set_input_files(manual)
    save(bob)
    expected = (7, "lamp", ["a", "c", "d"], "manual.txt")
    assert ann.stored("Product", "price", "picture", "tags", "manual") == [expected]
    assert ann.stored("Variant", "name") == ["Navy", "White"]


def test_two_tabs_with_nested_inlines(ann, bob):
    other_tab = bob.context.new_page()
    for tab, count in [(bob, "2"), (other_tab, "3")]:
        tab.goto("/nested/catalogue/product/1/change/")
        field(tab, "variant_set-1-part_set-0-count").fill(count)
    field(bob, "variant_set-0-part_set-0-name").fill("Cap")
    save(bob)
    save(other_tab)
    expect_text(other_tab, "Someone else has changed this to “2”")
    save(other_tab)
    assert ann.stored("Part", "name", "count") == [("Cap", 1), ("Blue lid", 3)]
