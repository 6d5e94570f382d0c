"""The pages of waiting calls, over HTTP."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock._support.rates import parse_rate
from django_distlock._tasks.paces import Pace, Turn
from django_distlock.admin import _calls, _cancel, _listing
from django_distlock.models import WaitingCall
from tests.operations.backlog import CALLS, CANCEL, LINE, form_of, row, still_waiting, store
from tests.operations.helpers import LIST, Html, told
from tests.tasks.workers import without_the_table

PACE = Pace("task-rate:push:1", parse_rate("10/h"))

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def operator(database, redis, staff, no_tasks):
    return staff("cancel_waitingcall", "view_heldlock")


def listed(client, **params):
    """Each call on the page, with its place."""
    page = Html(client.get(CALLS, params))
    cells = zip(page.find(class_="distlock-call"), page.find(class_="distlock-place"), strict=True)
    return [(call.text, int(place.text)) for call, place in cells]


@pytest.mark.oldest
def test_calls_are_listed_by_line_and_found_by_what_they_show(operator):
    store(
        row("(42,)", task_id="aaaaaaaa-1"),
        row("{'to': '<b>100%</b>'}", task_name="mail", line="task:mail:1", limit=0),
        row("(7, 'a\\nb')", task_id="bbbb42bb-2", wakings=1),
        row("(8,)", line="", ticket="started"),
        row(since=None, task_id="from 0.2"),
        row("(9,)", task_name="push", line=PACE.name, rate=str(PACE), limit=10),
    )
    mail, push = ("mail {'to': '<b>100%</b>'}", 1), ("push(9,)", 1)
    exports = [("export(42,)", 1), ("export(7, 'a\\\\nb')", 2), ("export", 3)]
    assert sorted(listed(operator)) == sorted([*exports, mail, push])
    for params in ({"waits_for": "limit"}, {"task": "export"}, {"line": LINE}, {"q": " EXPORT "}):
        assert listed(operator, **params) == exports
    for query in ("42", "export(42)", "aaaaaaaa"):  # Not the id that has a 42 in it.
        assert listed(operator, q=query) == exports[:1]
    assert listed(operator, q=exports[1][0]) == listed(operator, q="a\\nb") == exports[1:2]
    assert listed(operator, q=mail[0]) == listed(operator, q="%") == [mail]
    assert listed(operator, waits_for="twin") == [mail]
    assert listed(operator, waits_for="rate") == [push]
    for name in ("q", "task", "line", "waits_for"):
        assert listed(operator, **{name: "\0"}) == listed(operator, **{name: r"\ud800"}) == []
    text = Html(operator.get(CALLS)).text
    assert "Limit 1 Sent, and waits for a worker" in text
    assert re.search(r"Rate 10/h task-rate:push:1 Only this line 1 \d+ min \d+ s", text)


@on_sqlite
def test_pages_cover_a_backlog_that_is_never_counted_or_loaded_whole(operator, monkeypatch):
    monkeypatch.setattr(_calls, "MOST_COUNTED", 210)
    WaitingCall.objects.bulk_create(row(f"({number})") for number in range(1, 221))
    with CaptureQueriesContext(connection) as queries:
        assert "Over 210 calls" in Html(operator.get(CALLS)).text
    assert not [query for query in queries if '"body"' in query["sql"]]
    shown = [each for number in ("x", 2, "9" * 50) for each in listed(operator, p=number)]
    assert shown == [(f"export({number})", number) for number in range(1, 221)]
    assert "220 calls" in Html(operator.get(CALLS, {"p": 2})).text


def test_a_cancellation_is_logged_once_and_without_the_arguments(operator, caplog):
    bad, _ = store(row("('private',)"), row("(2,)"))
    form = form_of(operator.post(CANCEL, {"call": bad.pk})) | {"reason": "🔥"}
    assert len(still_waiting()) == 2
    assert (
        "Cancelled 1 call: export('private',)."
        in Html(operator.post(CANCEL, form, follow=True)).text
    )
    assert told(operator.post(CANCEL, form)) == [f"Already cancelled: {bad.task_id}."]
    assert still_waiting() == ["(2,)"]
    assert caplog.messages == [f"Cancelled the waiting call export['{bad.task_id}']."]
    entry = LogEntry.objects.get()
    assert entry.user == operator.user
    assert entry.change_message == f"Cancelled the task export {bad.task_id}. Reason: 🔥"
    assert bad.task_id in Html(operator.get(f"{CALLS}cancellations/", {"q": bad.task_id})).text
    assert bad.task_id not in Html(operator.get(f"{LIST}releases/")).text
    assert operator.get("/admin/").status_code == 200


@on_sqlite
def test_a_call_that_started_or_went_before_the_confirmation_is_told_of(operator):
    started, gone, _ = rows = store(row(), row(), row("(3,)"))
    form = form_of(operator.post(CANCEL, {"call": [each.pk for each in rows]}))
    WaitingCall.objects.filter(pk=started.pk).update(line="", ticket="shown")
    WaitingCall.objects.filter(pk=gone.pk).delete()
    assert told(operator.post(CANCEL, form)) == [
        "Cancelled 1 call: export(3,).",
        f"Already started, so not cancelled: {started.task_id}.",
        "1 call no longer waits.",
    ]
    assert not WaitingCall.objects.get(pk=started.pk).is_cancelled


@on_sqlite
def test_a_long_cancellation_asks_again_and_still_spares_later_calls(operator, monkeypatch):
    monkeypatch.setattr(_cancel, "_BATCH", 2)
    monkeypatch.setattr(_cancel, "_SECONDS_PER_REQUEST", 0)
    store(row("bad 1"), row("good"), row("bad 2"), row("bad 3"))
    address = Html(operator.get(CALLS, {"q": "bad"})).links("Cancel all that match")[0]
    form = form_of(operator.get(address))
    store(row("bad 4"))
    response = operator.post(address, form | {"reason": "why"})
    assert Html(response).find(name="reason")[0]["value"] == "why"
    assert still_waiting() == ["good", "bad 3", "bad 4"]
    assert operator.post(address, form_of(response)).url == f"{CALLS}?q=bad"
    assert (still_waiting(), LogEntry.objects.count()) == (["good", "bad 4"], 3)


@on_sqlite
def test_cancelling_needs_its_own_permission_and_a_sound_form(operator, staff):
    (call,) = store(row("(1,)"))
    form, viewer = form_of(operator.get(CANCEL, {"call": call.pk})), staff("view_waitingcall")
    assert CALLS in Html(viewer.get("/admin/")).links("Waiting calls")
    assert b"Cancel " not in viewer.get(CALLS).content
    assert viewer.post(CANCEL, form).status_code == 403
    assert staff("force_release").get(CALLS).status_code == 403
    assert staff("cancel_waitingcall", enforce_csrf_checks=True).post(CANCEL, {}).status_code == 403
    assert operator.get(CANCEL, form | {"call": call.pk}).status_code == 200
    for unsound in ({"call": "x"}, {"call": "-1"}, {"call": "9" * 30}, {"confirmed": call.pk}):
        assert operator.post(CANCEL, unsound).status_code == 400
    assert Html(operator.post(CANCEL, form | {"reason": "x" * 501})).find(class_="errorlist")
    assert told(operator.post(CANCEL)) == ["Select the calls to cancel first."]
    assert still_waiting() == ["(1,)"]


@on_sqlite
def test_a_free_lock_with_a_long_name_leads_to_its_calls(operator, staff):
    store(row("(1,)", line=f"task-limit:{'a' * 150}:1"), row("(2,)"))
    assert Html(operator.get(LIST)).links("2 calls wait") == [CALLS]
    assert not Html(staff("view_heldlock").get(LIST)).links("2 calls wait")
    lock = Html(operator.get(CALLS, {"q": "(1,)"})).links("Holders")[0]
    page = Html(operator.get(Html(operator.get(lock)).links("1 call waits")[0]))
    assert [each.text for each in page.find(class_="distlock-call")] == ["export(1,)"]


@on_sqlite
def test_held_locks_counts_only_the_lines_that_it_shows(operator, take, monkeypatch):
    monkeypatch.setattr(_listing, "MOST_COUNTED", 2)
    store(row(), row(), row(), row(line="task:mail:1"))
    take(LINE)
    with CaptureQueriesContext(connection) as queries:
        page = Html(operator.get(LIST))
    assert page.links("Over 2 calls wait") == [CALLS]
    assert page.links("3 calls wait")
    counts = [query["sql"] for query in queries if "waiting_call" in query["sql"]]
    assert [LINE in sql or "LIMIT 3" in sql for sql in counts] == [True, True]


@on_sqlite
def test_calls_that_wait_for_the_clock_or_a_commit(operator, export):
    export.delay_on_commit(1)
    export.debounce = 60
    export.delay(2)
    store(row("(3,)", line=PACE.name, rate=str(PACE), limit=10))
    Turn(PACE, "export").take(0)
    text = Html(operator.get(CALLS)).text
    assert re.search(r"export\(1,\) [^(]+ Sending Sent, [^(]+ — ", text)
    assert listed(operator, waits_for="debounce") == [("export(2,)", 1)]
    (link,) = Html(operator.get(LIST)).links("1 call waits")
    assert listed(operator, **dict(parse_qsl(urlsplit(link).query))) == [("export(3,)", 1)]
    operator.post(CANCEL, form_of(operator.get(CANCEL, {"all": 1})))
    assert still_waiting() == []


@on_sqlite
def test_without_the_table_the_pages_say_so(operator):
    with without_the_table():
        assert "The waiting calls cannot be read. no such table" in Html(operator.get(CALLS)).text
        assert "cannot be read" in told(operator.post(CANCEL, {"call": 1}))[-1]
        assert "No lock is held." in Html(operator.get(LIST)).text
