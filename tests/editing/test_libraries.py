"""Other libraries' widgets, inlines and pages. Nested inlines are django-nested-admin's in Django's
theme, and django-unfold's own in that."""

import pytest

FORM = "/admin/catalogue/product/1/change/"
NESTED = "/nested/catalogue/product/1/change/"
BY_HAND = "/by-hand/catalogue/product/1/change/"
RED_LID, BLUE_LID = (f"variant_set-{index}-part_set-0" for index in (0, 1))
only_django = pytest.mark.parametrize("project", ["django"], indirect=True, scope="session")


def test_an_array_is_kept_or_changed_whole(ann, visit):
    page = visit(FORM)
    ann.change("Product", 1, tags=["a", "c", "d"])
    assert page.save(price="2").was_saved
    assert ann.stored("Product", "price", "tags") == [(2, ["a", "c", "d"])]

    conflict = page.save(tags=["a"])
    assert "Someone else has changed this" in conflict
    assert conflict.save().was_saved
    assert ann.stored("Product", "tags") == [["a"]]


@only_django
def test_an_inputs_own_autocomplete_does_not_override_the_forms(visit):
    """The HTML standard lets it, though Chromium goes by the form."""
    page = visit(FORM)
    assert '<input autocomplete="off" type="text" name="name"' in page
    assert 'autocomplete="name"' not in page


def test_nested_rows_merge_and_conflict(ann, visit):
    page = visit(NESTED)
    ann.change("Part", 1, name="Ann's", count=5)
    assert page.save({f"{BLUE_LID}-count": "2"}, name="Cup").was_saved
    assert ann.stored("Part", "name", "count") == [("Ann's", 5), ("Blue lid", 2)]

    conflict = page.save({f"{RED_LID}-count": "7"})
    assert "changed this to “5”" in conflict
    assert conflict.save().was_saved
    assert ann.stored("Part", "name", "count") == [("Ann's", 7), ("Blue lid", 2)]


def test_a_nested_row_is_written_under_its_own_lock(ann, visit):
    page = visit(NESTED)
    ann.hold("Part", 2)
    ann.begin("release_once_awaited", "Part", 2, count=9)
    assert page.save({f"{BLUE_LID}-name": "Bob's"}).was_saved
    ann.result()
    assert ann.stored("Part", "name", "count") == [("Red lid", 1), ("Bob's", 9)]


@pytest.mark.parametrize(
    ("field", "news"),
    [(f"{RED_LID}-name", "part whose “Name”"), ("variant_set-0-part_set-1-name", "whose “Parts”")],
)
def test_work_under_a_removed_row_is_reported_and_the_rest_is_kept(ann, visit, field, news):
    page = visit(NESTED)
    ann.delete("Variant", 1)
    conflict = page.save({field: "Lost", f"{BLUE_LID}-name": "Kept"})
    assert news in conflict
    assert conflict.save().was_saved
    assert ann.stored("Variant", "name") == ["Blue"]
    assert ann.stored("Part", "variant", "name") == [(2, "Kept")]


def test_deleting_a_row_asks_about_changes_under_it(ann, visit):
    page = visit(NESTED)
    ann.change("Part", 1, count=5)
    ann.add("Part", variant_id=1, name="Handle")
    # django-nested-admin ticks the rows under it too.
    conflict = page.save({"variant_set-0-DELETE": "on", f"{RED_LID}-DELETE": "on"})
    assert "changed the “Count” and “Parts” of “Red”, which you are deleting" in conflict
    assert conflict.save().was_saved
    assert ann.stored("Part", "name") == ["Blue lid"]


def test_a_row_that_someone_moved_stays_moved(ann, visit):
    page = visit(NESTED)
    ann.change("Part", 1, variant_id=2)
    assert "has moved a part" in page.save({f"{RED_LID}-DELETE": "on"})
    assert page.save(name="Cup").was_saved
    assert ann.stored("Part", "variant") == [2, 2]


@only_django
def test_the_user_may_drag_a_row_to_another_parent(ann, visit):
    page = visit(NESTED)
    for name in ("id", "name", "count"):
        page.fields[f"variant_set-1-part_set-1-{name}"] = page.fields.pop(f"{RED_LID}-{name}")
    page.fields["variant_set-1-part_set-1-variant"] = ["2"]
    page.fields["variant_set-1-part_set-INITIAL_FORMS"] = ["2"]
    for count in ("TOTAL_FORMS", "INITIAL_FORMS"):
        page.fields[f"variant_set-0-part_set-{count}"] = ["0"]
    ann.change("Part", 1, count=5)
    assert page.save().was_saved
    assert ann.stored("Part", "variant", "count") == [(2, 5), (2, 1)]


@only_django
def test_a_template_whose_inputs_are_written_by_hand(ann, visit):
    first, second = visit(BY_HAND), visit(BY_HAND)
    assert first.response.text.count('name="_shown"') == 1
    assert first.save(price="2").was_saved
    assert second.save(name="Cup").was_saved
    conflict = second.save(price="3")
    assert "Nothing was saved" in conflict
    assert "Check “Price”" in conflict
    assert ann.stored("Product", "name", "price") == [("Cup", 2)]


@only_django
def test_a_revert_waits_for_the_holder_and_asks_before_it_erases_their_change(ann, visit):
    ann.change("Product", 1, name="Cup")
    page = visit(f"/admin/catalogue/product/1/history/{ann.first_version()}/")
    ann.hold("Product", 1)
    ann.begin("release_once_awaited", "Product", 1, price=9)
    conflict = page.save()
    ann.result()
    assert "has changed “Cup” since you opened this page" in conflict
    assert ann.stored("Product", "name", "price") == [("Cup", 9)]
    assert conflict.save().was_saved
    assert ann.stored("Product", "name", "price") == [("Mug", 1)]
