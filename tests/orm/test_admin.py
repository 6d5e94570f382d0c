from decimal import Decimal
from functools import partial

import pytest
from django.contrib.admin import ModelAdmin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connections
from django.test import Client

from django_distlock import LockBusy, distlock, force_release
from django_distlock.admin import LockedAdminMixin
from django_distlock.orm import require_lock
from django_distlock.signals import lock_acquired
from tests.orm.articles import FORM, LIST, NOON, stored, write_article
from tests.orm.pages import Page
from tests.orm.site import ArticleAdmin, Paragraphs, site
from tests.project.models import Article, Paragraph
from tests.support.holders import wait_for_waiters
from tests.support.processes import hear, tell

pytestmark = [pytest.mark.usefixtures("locked_site"), pytest.mark.oldest]

NOT_SAVED = "Nothing was saved"


def log_in():
    client = Client()
    client.force_login(User.objects.create_superuser("ann"))
    return client


@pytest.fixture
def ann(db):
    write_article()
    return log_in()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(ArticleAdmin, "lock_options", {"wait": 0})


def meanwhile(model=Article, pk=1, **values):
    with require_lock.suspended():
        rows = model.objects.filter(pk=pk)
        rows.update(**values) if values else rows.delete()


def test_untouched_fields_keep_their_current_values_exactly(ann):
    page = Page(ann, FORM)
    theirs = {
        "body": " c\nd ",
        "price": Decimal("2.50"),
        "is_public": True,
        "due": NOON.replace(hour=13),
        "author": 2,
        "extra": {"b": [1]},
        "scan": "theirs.txt",
    }
    meanwhile(**theirs)
    Article.objects.get().readers.set([1, 2])
    assert page.save(title="Mine").was_saved
    assert Article.objects.values(*theirs, "title").get() == theirs | {"title": "Mine"}
    assert Article.objects.get().readers.count() == 2
    assert LogEntry.objects.get().get_change_message() == "Changed Title."

    page = Page(ann, FORM)  # And from those values back to empty ones.
    emptied = {"body": "", "is_public": False, "due": None, "author": None, "extra": {}, "scan": ""}
    meanwhile(**emptied)
    Article.objects.get().readers.clear()
    assert page.save().was_saved
    assert Article.objects.values(*emptied).get() == emptied
    assert not Article.objects.get().readers.exists()


@pytest.mark.parametrize(
    ("theirs", "mine", "news", "result"),
    [
        ({"title": "<b>"}, {"title": "Mine"}, "to “&lt;b&gt;”", "Mine"),
        ({"body": "x\ny"}, {"body": "Mine"}, "to “x<br>y”", "Mine"),
        ({"body": ""}, {"body": "Mine"}, "emptied this", "Mine"),
        ({"price": 2}, {"price": "3"}, "to “2.00”", 3),
        ({"author": 1}, {"author": "2"}, "to “Job 1”", 2),
        ({"extra": {"a": 1}}, {"extra": "[1]"}, "to “{&quot;a&quot;: 1}”", [1]),
        ({"due": NOON.replace(day=3)}, {"due_0": "", "due_1": ""}, "to “Jan. 3, 2030", None),
    ],
)
def test_a_conflict_saves_nothing_and_shows_both_values(ann, theirs, mine, news, result):
    page = Page(ann, FORM)
    meanwhile(**theirs)
    before = list(Article.objects.values())
    conflict = page.save(mine, is_public="on")
    assert NOT_SAVED in conflict
    assert news in conflict
    assert {name: conflict[name] for name in mine} == mine
    assert list(Article.objects.values()) == before
    assert conflict.save().was_saved
    assert stored(*theirs, "is_public") == [(result, True)]


def test_conflicts_over_readers_and_files(ann):
    page = Page(ann, FORM)
    Article.objects.get().readers.set([1, 2])
    meanwhile(scan="theirs.txt")
    conflict = page.save(readers=["1"], scan=SimpleUploadedFile("mine.txt", b"x"))
    assert "to “Job 1, Job 2”" in conflict
    assert "Make your choice again" in conflict
    assert conflict.save(scan=SimpleUploadedFile("mine.txt", b"x")).was_saved
    assert stored("readers", "scan") == [(1, "mine.txt")]


def test_the_same_change_by_both_is_no_conflict(ann):
    page = Page(ann, FORM)
    meanwhile(price=2)
    assert page.save(price="2.0").was_saved


def test_a_change_after_the_conflict_page_is_a_new_conflict(ann):
    page = Page(ann, FORM)
    meanwhile(title="Second")
    conflict = page.save(title="Mine")
    meanwhile(title="Third")
    assert "to “Third”" in conflict.save()


def test_a_form_that_comes_back_for_another_error_still_erases_nothing(ann):
    page = Page(ann, FORM)
    meanwhile(title="Second")
    invalid = page.save(price="much", body="Mine")
    assert (invalid["title"], NOT_SAVED in invalid) == ("Second", False)
    meanwhile(title="Third")
    assert invalid.save(price="4").was_saved
    assert stored("title", "body", "price") == [("Third", "Mine", 4)]


def test_inlines_merge_and_conflict(ann):
    page = Page(ann, FORM)
    meanwhile(Paragraph, 1, words=7)
    meanwhile(Paragraph, 2, text="theirs")
    Paragraph.objects.create(pk=3, article_id=1, text="added")
    mine = {f"paragraph_set-{index}-text": f"mine {index}" for index in range(3)}
    conflict = page.save(mine)
    assert "to “theirs”" in conflict
    assert stored("text", model=Paragraph) == ["p1", "theirs", "added"]
    assert conflict.save().was_saved
    expected = [("mine 0", 7), ("mine 1", 0), ("added", 0), ("mine 2", 0)]
    assert stored("text", "words", model=Paragraph) == expected


def test_deleting_an_inline_that_someone_changed_asks_first(ann):
    page = Page(ann, FORM)
    meanwhile(Paragraph, 1, text="theirs")
    conflict = page.save({"paragraph_set-0-DELETE": "on"})
    assert "changed the “Text” of “Paragraph 1”, which you are deleting" in conflict
    assert conflict["paragraph_set-0-text"] == "theirs"
    assert conflict.save().was_saved
    assert stored("text", model=Paragraph) == ["p2"]


def test_an_inline_that_someone_removed_stays_removed(ann):
    page = Page(ann, FORM)
    meanwhile(Paragraph, 1)
    assert page.save(title="Untouched").was_saved
    assert page.save({"paragraph_set-0-DELETE": "on"}).was_saved
    conflict = page.save({"paragraph_set-0-text": "mine"}, body="Mine")
    assert "removed the paragraph whose “Text” you changed" in conflict
    assert conflict.save().was_saved
    assert (stored("body"), stored("text", model=Paragraph)) == (["Mine"], ["p2"])


def test_an_inline_that_may_only_be_viewed(ann, monkeypatch):
    monkeypatch.setattr(Paragraphs, "has_change_permission", lambda *args: False)
    page = Page(ann, FORM)
    meanwhile(Paragraph, 1, text="theirs")
    assert page.save({"paragraph_set-1-DELETE": "on"}, title="Mine").was_saved
    assert stored("text", model=Paragraph) == ["theirs"]


def test_list_editable_keeps_each_form_beside_its_row(ann):
    Article.objects.bulk_create([Article(pk=2, title="Two"), Article(pk=3, title="Wait")])
    page = Page(ann, LIST)
    meanwhile(title="Zero", price=5)  # It now sorts last.
    meanwhile(pk=2)
    conflict = page.save({"form-0-title": "Mine", "form-1-price": "8", "form-2-price": "9"})
    assert "to “Zero”" in conflict
    assert "removed the article whose “Price” you changed" in conflict
    text = conflict.response.text
    marks = [f"{LIST}1/change/", 'name="form-0-title"', f"{LIST}3/change/", 'name="form-1-title"']
    assert sorted(marks, key=text.index) == marks
    assert stored("title", "price") == [("Zero", 5), ("Wait", 1)]
    assert conflict.save().was_saved
    assert stored("title", "price") == [("Mine", 5), ("Wait", 9)]


def test_only_the_rows_that_are_written_are_locked(ann, impatient):
    Article.objects.create(pk=2, title="Two")
    lease = distlock(Paragraph(pk=2), Article(pk=2)).acquire()
    assert Page(ann, FORM).save({"paragraph_set-0-text": "mine"}).was_saved
    assert Page(ann, LIST).save({"form-0-price": "3"}).was_saved
    lease.release()


@pytest.mark.parametrize(("url", "field"), [(FORM, "title"), (LIST, "form-0-title")])
def test_a_busy_row_brings_the_form_back_with_its_input(ann, impatient, url, field):
    lease = distlock(Article(pk=1)).acquire()
    busy = Page(ann, url).save({field: "Mine"})
    assert "Someone else is working on this" in busy
    assert stored("title") == ["One"]
    lease.release()
    assert busy.save().was_saved
    assert stored("title") == ["Mine"]


def test_so_does_an_outage(ann, settings):
    settings.DISTLOCK = {"URL": "unix:///nonexistent"}
    refused = Page(ann, FORM).save(title="Mine")
    assert "Locks are unavailable" in refused
    assert (refused["title"], stored("title")) == ("Mine", ["One"])


@pytest.mark.parametrize(
    ("url", "data"),
    [(f"{LIST}1/delete/", {}), (LIST, {"action": "delete_selected", "_selected_action": "1"})],
)
def test_deleting_needs_the_lock(ann, impatient, url, data):
    lease = distlock(Article(pk=1)).acquire()
    busy = ann.post(url, data | {"post": "yes"}, follow=True)
    assert "Someone else is working on this" in busy.text
    assert (Article.objects.count(), LogEntry.objects.count()) == (1, 0)
    lease.release()
    ann.post(url, data | {"post": "yes"})
    assert (Article.objects.count(), LogEntry.objects.count()) == (0, 1)


def test_adding_copying_and_posts_made_by_hand_work_as_before(ann):
    assert Page(ann, f"{LIST}add/").save(title="New").was_saved
    page = Page(ann, FORM)
    assert page.save(title="Copy", _saveasnew="1").was_saved
    by_hand = {name: value for name, value in page.fields.items() if "_shown" not in name}
    assert (
        ann.post(FORM, by_hand | {"title": "Mine", "paragraph_set-0-words": 3}).status_code == 302
    )
    assert page.save(title="Last", _shown="[nonsense").was_saved
    assert stored("title") == ["Last", "New", "Copy"]


def test_someone_who_may_only_view_takes_no_lock(ann):
    user, client, taken = User.objects.create(username="bob", is_staff=True), Client(), []
    user.user_permissions.add(Permission.objects.get(codename="view_article"))
    client.force_login(user)

    def note(name, **kwargs):
        taken.append(name)

    lock_acquired.connect(note)
    assert client.get(FORM).status_code == 200
    for url in (FORM, LIST, f"{LIST}1/delete/"):
        assert client.post(url, {"_save": "1", "post": "yes"}).status_code == 403
    assert taken == []


def test_djangos_own_user_admin(ann):
    bob, group = User.objects.create_user("bob", password="old"), Group.objects.create(name="g")
    page = Page(ann, f"/admin/auth/user/{bob.pk}/change/")
    bob.set_password("new")
    bob.is_active, bob.last_login = False, NOON
    bob.save()
    bob.groups.add(group)
    assert page.save(first_name="Bob").was_saved
    bob.refresh_from_db()
    assert (bob.first_name, bob.is_active, bob.last_login) == ("Bob", False, NOON)
    assert (bob.check_password("new"), bob.groups.get()) == (True, group)


class ArticlesHaveAReplica:
    def db_for_read(self, model, **hints):
        return "default"

    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "project" else "default"

    def allow_relation(self, *rows, **hints):
        return True


@pytest.mark.django_db(databases=["default", "other"])
def test_it_compares_with_the_database_that_is_written_to(ann, settings):
    write_article("other")
    settings.DATABASE_ROUTERS = [ArticlesHaveAReplica()]
    meanwhile(title="Theirs")
    meanwhile(Paragraph, 1, words=7)
    conflict = Page(ann, FORM).save({"paragraph_set-0-text": "mine"}, title="Mine")
    assert "to “Theirs”" in conflict
    assert conflict.save().was_saved
    assert Paragraph.objects.using("other").values_list("text", "words").get(pk=1) == ("mine", 7)


def test_overrides_that_do_not_call_super_are_covered(ann, monkeypatch):
    def get_form(self, request, obj=None, **kwargs):
        return partial(ModelAdmin.get_form(self, request, obj, **kwargs), label_suffix="")

    monkeypatch.setattr(ArticleAdmin, "fields", ["title", "price"])
    monkeypatch.setattr(ArticleAdmin, "get_form", get_form)
    monkeypatch.setattr(ArticleAdmin, "get_changelist_formset", ModelAdmin.get_changelist_formset)
    form, listing = Page(ann, FORM), Page(ann, LIST)
    meanwhile(title="Theirs")
    assert "to “Theirs”" in form.save(title="Mine")
    assert "to “Theirs”" in listing.save({"form-0-title": "Mine"})


def test_a_list_may_borrow_the_change_form(ann, monkeypatch):
    def get_changelist_form(self, request):
        return self.get_form(request, fields=self.list_editable)

    monkeypatch.setattr(ArticleAdmin, "get_changelist_form", get_changelist_form)
    assert Page(ann, LIST).save({"form-0-title": "Mine"}).was_saved
    assert stored("title") == ["Mine"]


@pytest.mark.parametrize("method", ["save_model", "delete_model"])
def test_another_librarys_view_cannot_write_past_a_holder(ann, impatient, rf, method):
    arguments = [None, True] if method == "save_model" else []
    write = getattr(site.get_model_admin(Article), method)
    lease = distlock(Article(pk=1)).acquire()
    with require_lock.suspended(), pytest.raises(LockBusy):
        write(rf.post("/"), Article(pk=1, title="Mine"), *arguments)
    lease.release()
    assert stored("title") == ["One"]


def test_a_save_that_loses_its_lock_announces_no_success(transactional_db, monkeypatch):
    def log_change(*args):
        force_release(Article(pk=1))

    write_article()
    monkeypatch.setattr(ArticleAdmin, "log_change", log_change)
    ann = log_in()
    assert Page(ann, FORM).save(title="Mine").response.status_code == 409
    assert "successfully" not in Page(ann, FORM)
    assert stored("title") == ["One"]


@pytest.mark.parametrize("record", ["", '{"title": "0123456789abcdef"}'])
def test_a_browsers_post_without_a_record_comes_back_if_it_differs(ann, record):
    ann.defaults["HTTP_ORIGIN"] = "http://testserver"
    page = Page(ann, FORM)
    assert page.save(_shown=record).was_saved
    meanwhile(title="Theirs")
    conflict = page.save(_shown=record)
    assert "may have changed this. It is now “Theirs”" in conflict
    assert conflict.save().was_saved
    assert stored("title") == ["One"]


def test_a_field_that_became_read_only_or_editable(ann, monkeypatch):
    def get_readonly_fields(self, request, article):
        return ["title"] if article.is_public else ["body"]

    monkeypatch.setattr(ArticleAdmin, "get_readonly_fields", get_readonly_fields)
    page = Page(ann, FORM)
    meanwhile(is_public=True)
    conflict = page.save(title="Mine")
    assert "“Title” can no longer be changed" in conflict
    assert conflict.save().was_saved
    assert stored("title", "body") == [("One", " a\nb ")]


def test_a_change_that_the_widget_hides_is_a_conflict_too(ann):
    page = Page(ann, FORM)
    meanwhile(due=NOON.replace(microsecond=1))
    assert NOT_SAVED in page.save(due_0="2031-01-01")


def test_removing_only_spaces_is_an_edit(ann):
    assert Page(ann, FORM).save(body="a\r\nb").was_saved
    assert stored("body") == ["a\r\nb"]


def test_an_edit_outlives_the_removal_of_the_row_above_it(ann):
    page = Page(ann, FORM)
    meanwhile(Paragraph, 1)
    conflict = page.save({"paragraph_set-0-text": "<lost>", "paragraph_set-1-text": "kept"})
    assert "You had entered “&lt;lost&gt;”" in conflict
    assert (conflict["paragraph_set-0-id"], conflict["paragraph_set-0-text"]) == ("2", "kept")
    assert conflict.save().was_saved
    assert stored("pk", "text", model=Paragraph) == [(2, "kept")]


def test_an_inline_keeps_its_heading_when_a_row_appears_above_it(ann):
    page = Page(ann, FORM)
    Paragraph.objects.create(pk=0, article_id=1, text="first")
    invalid = page.save(price="much")
    assert ("Paragraph 0" in invalid, "Paragraph 2" in invalid) == (False, True)


def test_a_double_click_adds_an_inline_once(ann):
    page = Page(ann, FORM)
    assert page.save({"paragraph_set-2-text": "new"}).was_saved
    second = page.save({"paragraph_set-2-text": "new"})
    assert "your first click has saved everything" in second
    assert stored("text", model=Paragraph) == ["p1", "p2", "new"]
    assert second.save().was_saved
    assert stored("text", model=Paragraph) == ["p1", "p2", "new", "new"]


@pytest.mark.parametrize("cause", ["conflict", "busy", "invalid"])
def test_a_form_that_comes_back_asks_for_its_file_again(ann, impatient, cause):
    page = Page(ann, FORM)
    meanwhile(price=2 if cause == "conflict" else 1)
    lease = distlock(Article(pk=1 if cause == "busy" else 2)).acquire()
    mine = {"paragraph_set-0-words": "many"} if cause == "invalid" else {"price": "3"}
    back = page.save(mine, scan=SimpleUploadedFile("a&b.txt", b"x"))
    lease.release()
    assert "“a&amp;b.txt” was not saved. Choose the file again." in back


def test_the_mixin_in_last_place_is_an_error():
    with pytest.raises(TypeError, match="must come before ModelAdmin"):
        type("Late", (ModelAdmin, LockedAdminMixin), {})


def change_price_once_someone_waits():
    with distlock(article := Article(pk=1), atomic=True, refresh=True):
        tell()
        hear()
        wait_for_waiters("project.article:1", 1)
        article.price = 7
        article.save()


@pytest.mark.parametrize(
    ("database", "atomic_requests"),
    [("sqlite", False), ("postgresql", True), ("mariadb", True)],
    indirect=["database"],
)
def test_a_save_waits_for_a_holder_and_keeps_its_change(database, atomic_requests, spawn):
    connections.settings["default"]["ATOMIC_REQUESTS"] = atomic_requests
    write_article()
    page = Page(log_in(), FORM)
    holder = spawn(change_price_once_someone_waits)
    holder.hear()
    holder.tell()
    assert page.save(title="Mine").was_saved
    assert stored("title", "price") == [("Mine", 7)]
