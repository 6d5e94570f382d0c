"""django-unfold turns an inline's page by replacing its rows, and keeps the rest of the form."""

from types import SimpleNamespace

import pytest

from tests.editing.test_browser import FORM, bob, field, save  # noqa: F401
from tests.support.browser import expect
from tests.support.remote import Remote


@pytest.fixture(scope="module")
def project(shared_redis, tmp_path_factory):
    with Remote(
        "tests.editing.paginated_program",
        DJANGO_SETTINGS_MODULE="tests.editing.settings",
        THEME="unfold",
        FOLDER=str(tmp_path_factory.mktemp("paginated")),
        LOCKS=shared_redis.url,
    ) as remote:
        url, session = remote.serve()
        yield SimpleNamespace(remote=remote, url=url, session=session)


def turn(page, number, first_name):
    page.locator(".inline-pagination a", has_text=str(number)).click()
    expect(field(page, "variant_set-0-name")).to_have_value(first_name)


def test_edits_count_from_what_the_turned_page_showed(ann, bob):  # noqa: F811
    ann.add("Variant", pk=3, product_id=1, name="Green")
    bob.goto(FORM)
    turn(bob, 2, "Green")
    ann.change("Product", 1, price=5)
    ann.change("Variant", 1, name="Pink")
    turn(bob, 1, "Pink")
    ann.change("Variant", 2, name="Navy")
    field(bob, "variant_set-0-name").fill("Red")
    save(bob)
    assert ann.stored("Variant", "name") == ["Red", "Navy", "Green"]
    assert ann.stored("Product", "price") == [5]


def test_a_page_may_be_longer_than_the_one_that_was_opened(ann, bob):  # noqa: F811
    ann.add("Variant", pk=3, product_id=1, name="Green")
    bob.goto(f"{FORM}?variant_set-page=2")
    turn(bob, 1, "Red")
    field(bob, "variant_set-1-name").fill("Navy")
    field(bob, "variant_set-2-name").fill("White")
    save(bob)
    assert ann.stored("Variant", "name") == ["Red", "Navy", "Green", "White"]


def test_an_edit_to_a_row_that_has_slid_to_another_page_outlives_a_conflict(ann, visit):
    ann.add("Variant", pk=3, product_id=1, name="Green")
    page = visit(FORM)
    ann.add("Variant", pk=0, product_id=1, name="First")
    ann.change("Product", 1, price=5)
    conflict = page.save({"variant_set-1-name": "Navy"}, price="7")
    assert "changed this to “5”" in conflict
    assert conflict.save().was_saved
    assert ann.stored("Variant", "name") == ["First", "Red", "Navy", "Green"]


def test_an_inline_with_no_record_of_its_rows_still_notices_a_double_click(ann, visit):
    """As does one that is nested in a row of a turned page."""
    page = visit(FORM)
    ann.add("Variant", product_id=1, name="White")
    again = page.save({"variant_set-2-name": "White"}, _shown="")
    assert "equals a row that you are adding" in again
    assert again.save().was_saved
