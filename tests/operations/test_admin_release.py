from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from urllib.parse import urlencode

import pytest
from django.contrib.admin.models import LogEntry
from django.db import DatabaseError, connection, connections, transaction

from django_distlock import LockLost, LockUnavailable, distlock, held_locks
from django_distlock._leases import inspection
from django_distlock._steering import runs
from django_distlock._stores.redis.scripts import EVICT
from django_distlock.admin._keys import Choice
from tests.operations.helpers import (
    AWKWARD_NAMES,
    HISTORY,
    LIST,
    RELEASE,
    Html,
    confirmation,
    held_names,
    told,
)
from tests.project.models import Account
from tests.support.holders import hold, pass_through, wait_for_waiters
from tests.support.processes import hear, tell
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, wait_until


def test_release_serves_the_waiter_and_is_logged(operator, take, spawn):
    lease = take("report", ttl=600)
    waiter = spawn(hold, "report", wait=None)
    wait_for_waiters("report", 1)
    (detail,) = Html(operator.get(LIST)).links("report")
    (link,) = Html(operator.get(detail)).links("Force-release")
    (confirmed,) = Html(operator.get(link)).find(name="confirmed")
    assert held_locks()[0].token == lease.token

    response = operator.post(link, {"confirmed": confirmed["value"], "reason": "<b>hung</b>"})

    assert (response.url, told(response)) == (LIST, ["Force-released 1 holder: “report”."])
    assert held_locks()[0].pid == waiter.pid
    entry = LogEntry.objects.get()
    assert (entry.user, entry.object_repr) == (operator.user, "report")
    assert entry.get_admin_url() == detail
    assert f"with token {lease.token}. Reason: <b>hung</b>" in Html(operator.get(detail)).text


@pytest.mark.every_store
def test_only_the_chosen_holder_of_a_shared_lock_is_evicted(operator, take):
    first, second = take("prices", shared=True), take("prices", shared=True)
    choices = [each for each in Html(operator.get(LIST)).choices() if str(first.token) in each]
    operator.post(RELEASE, confirmation(operator, choices))
    assert [held.token for held in held_locks()] == [second.token]


@pytest.mark.every_store
def test_a_lock_that_changed_hands_is_left_alone(operator, take):
    moved, freed = take("moved"), take("freed")
    take("stuck")
    form = confirmation(operator)
    moved.release()
    freed.release()
    take("moved")
    assert told(operator.post(RELEASE, form)) == [
        "The chosen holder had left, and whoever holds it now was left alone: “moved”.",
        "Already free, so there was nothing to release: “freed”.",
        "Force-released 1 holder: “stuck”.",
    ]
    assert held_names() == ["moved"]
    assert [entry.object_repr for entry in LogEntry.objects.all()] == ["stuck"]


def test_a_form_that_is_sent_twice_says_what_happened_once(operator, staff, take):
    take("report")
    form = confirmation(operator)
    operator.post(RELEASE, form)
    take("report")
    page = Html(operator.post(RELEASE, form, follow=True))
    assert [each.text for each in page.find("li", class_="success")] == [
        "Force-released 1 holder: “report”."
    ]
    assert not page.find("li", class_="warning")
    assert "had left" in told(staff("force_release").post(RELEASE, form))[0]
    assert (held_names(), LogEntry.objects.count()) == (["report"], 1)


def test_every_name_is_told_and_the_session_is_not_needed_for_it(operator, take):
    names = [sha256(b"%d" % number).hexdigest() for number in range(80)]
    moved = take(names[:50])
    take(names[50:])
    form = confirmation(operator)
    moved.release()
    take(names[:50])
    page = Html(operator.post(RELEASE, form))
    (left,), (released,) = page.find("li", class_="warning"), page.find("li", class_="success")
    assert all(name in left.text for name in names[:50])
    assert all(name in released.text for name in names[50:])
    assert page.links("Back to the held locks") == [LIST]
    assert "_messages" not in operator.session


def test_the_confirmation_promises_only_what_is_true(operator, take, export):
    def promises(query, count=None):
        choices = Html(operator.get(LIST, {"q": query})).choices()[:count]
        page = Html(operator.post(RELEASE, {"holder": choices}))
        cells = page.find(class_="distlock-wide distlock-consequence")
        return " ".join({cell.text for cell in cells}), "code is not stopped" in page.text

    for _ in range(3):
        take("prices", shared=True)
        take("uploads", limit=3)
    with distlock("digest", cooldown=60):
        export.delay(42)
    assert promises("prices", 1)[0].startswith("2 other readers keep the lock")
    assert promises("prices") == ("The lock becomes free.", True)
    assert promises("uploads", 2)[0] == "Its place is freed, and 1 other holder stays."
    assert promises("digest") == ("The cool-down ends now, so the work can be done again.", False)
    text, warns = promises("export(42)")
    assert (text.startswith("The call stays queued"), warns) == (True, False)


def test_past_releases_can_be_searched(operator, staff, take, export):
    task_id = export.delay("a private argument").id
    take("nul\0")
    operator.post(RELEASE, confirmation(operator) | {"reason": "100% hung"}, follow=True)

    def found(query):
        page = Html(operator.get(HISTORY, {"q": query}))
        return [each.text for each in page.find(class_="distlock-wide distlock-name")]

    (entry,) = found(task_id)
    assert f"for the task export {task_id}" in entry
    assert "private" not in entry
    assert len(found("nul\0")) == len(found(r"NUL\x00")) == 1
    assert len(found(operator.user.username)) == len(found("100% h")) == len(found("")) == 2
    assert found("1%g") == []
    assert staff().get(HISTORY).status_code == 403


def test_the_confirmation_does_not_offer_a_later_holder(operator, take):
    lease = take("report")
    choices = Html(operator.get(LIST)).choices()
    lease.release()
    take("report")
    response = operator.post(RELEASE, {"holder": choices})
    assert response.url == LIST
    assert "had left" in told(response)[0]


def test_a_lock_that_changes_hands_during_the_request(operator, take, monkeypatch):
    lease, evict = take("report"), runs.evict

    def evict_late(*arguments):
        lease.release()
        take("report")
        return evict(*arguments)

    monkeypatch.setattr(runs, "evict", evict_late)
    assert "had left" in told(operator.post(RELEASE, confirmation(operator)))[0]
    assert held_names() == ["report"]
    assert not LogEntry.objects.exists()


def test_what_was_released_before_an_outage_is_logged(operator, take, monkeypatch):
    take("a", "b")
    evict = runs.evict

    def evict_only_a(name, token):
        if name != "a":
            raise LockUnavailable("Redis is unreachable.")
        return evict(name, token)

    monkeypatch.setattr(runs, "evict", evict_only_a)
    page = Html(operator.post(RELEASE, confirmation(operator)))
    assert "Force-released 1 holder: “a”. May have been released" in page.text
    logged = LogEntry.objects.order_by("pk").values_list("change_message", flat=True)
    assert [text.partition(",")[0] for text in logged] == [
        "Force-released “a”",
        "May have force-released “b”",
    ]


@pytest.mark.parametrize("deployment", ["sqlite+redis"], indirect=True)
def test_an_eviction_whose_answer_never_comes_is_told_of_and_logged(
    operator, take, redis, settings, monkeypatch
):
    take("report")
    form, evict = confirmation(operator) | {"reason": "hung"}, inspection.Evict

    def evict_unanswered(name, tokens):
        proxy.delay = PATIENCE
        return evict(name, tokens)

    with Proxy(redis.port) as proxy, monkeypatch.context() as patch:
        redis.client.script_load(EVICT.source)
        settings.CACHES = redis.caches(proxy.url, SOCKET_TIMEOUT=1)
        patch.setattr(inspection, "Evict", evict_unanswered)
        page = Html(operator.post(RELEASE, form))
    settings.CACHES = redis.caches()
    assert held_locks() == []
    assert "May have been released, as the store did not answer: “report”." in page.text
    assert page.find(name="reason")[0]["value"] == "hung"
    assert told(operator.post(RELEASE, form)) == ["Force-released 1 holder: “report”."]
    assert LogEntry.objects.get().change_message.startswith("May have force-released “report”")


@pytest.mark.every_store
@pytest.mark.parametrize("chosen", ["task:", "task-limit:"])
def test_a_run_and_its_place_go_together_and_no_other_run(operator, export, chosen):
    def outer():
        export.while_running = inner
        with pytest.raises(LockLost):
            export(2)
        assert {held.token for held in held_locks()} == first

    def inner():
        assert len(Html(operator.get(LIST)).choices()) == 2
        held = max(held_locks(chosen), key=lambda held: held.token)
        question = Html(operator.get(RELEASE, {"holder": str(Choice.of(held))}))
        assert "The next call starts beside it, even if that is over the limit" in question.text
        first.update(sorted(held.token for held in held_locks())[:2])
        with ThreadPoolExecutor() as pool:  # The evicted thread can no longer write.
            pool.submit(confirm, question.find(name="confirmed")[0]["value"]).result()

    def confirm(choices):
        operator.post(RELEASE, {"confirmed": choices})
        connections.close_all()

    first = set()
    export.concurrency, export.concurrency_on, export.while_running = 2, "report_id", outer
    export(1)
    assert LogEntry.objects.count() == 1


@pytest.mark.parametrize("codenames", [(), ("view_heldlock",)])
def test_releasing_needs_its_own_permission(operator, staff, take, codenames):
    take("report")
    form, client = confirmation(operator), staff(*codenames)
    (detail,) = Html(operator.get(LIST)).links("report")
    assert client.get(RELEASE, {"holder": form["confirmed"]}).status_code == 403
    assert client.post(RELEASE, form).status_code == 403
    assert held_names() == ["report"]
    for url in (LIST, detail):
        response = client.get(url)
        assert response.status_code == (200 if codenames else 403)
        assert b"Force-release" not in response.content


def test_releasing_needs_a_login_a_post_and_a_csrf_token(operator, staff, client, take):
    take("report")
    form = confirmation(operator)
    assert client.post(RELEASE, form).url.startswith("/admin/login/")
    assert staff("force_release", enforce_csrf_checks=True).post(RELEASE, form).status_code == 403
    operator.get(RELEASE, form)
    assert held_names() == ["report"]


@pytest.mark.parametrize(
    "choice", ["61", "61.", "61.x", "6.1", "ff.1", "61.-1", "61." + "9" * 5000]
)
def test_a_malformed_choice_is_refused(operator, take, choice):
    take("a")
    assert operator.post(RELEASE, {"confirmed": choice}).status_code == 400
    assert held_names() == ["a"]


@pytest.mark.parametrize("reason", ["x" * 501, "nul\0"], ids=["long", "nul"])
def test_a_bad_reason_is_asked_for_again(operator, take, reason):
    take("report")
    page = Html(operator.post(RELEASE, confirmation(operator) | {"reason": reason}))
    assert page.find(class_="errorlist")
    assert held_names() == ["report"]


def test_the_list_keeps_its_search_across_a_release(operator, take):
    take("a b")
    page = Html(operator.get(LIST, {"q": "a b", "o": "name"}))
    action = page.find(id="changelist-form")[0]["action"]
    assert told(operator.post(action)) == ["Select the holders to force-release first."]
    assert operator.post(action, confirmation(operator)).url == f"{LIST}?q=a+b&o=name"


def test_a_whole_page_fits_the_limit_on_form_fields(operator, take, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 10
    take([f"job:{number}" for number in range(12)])

    def submit(form):
        body = urlencode(form | {"csrfmiddlewaretoken": "unchecked"}, doseq=True)
        return operator.post(RELEASE, body, "application/x-www-form-urlencoded")

    page = Html(submit({"holder": [*Html(operator.get(LIST)).choices(), "61.1 62.1"]}))
    response = submit({"confirmed": page.find(name="confirmed")[0]["value"], "reason": "all"})
    assert told(response)[0].count("job:") == 8
    assert len(held_locks()) == 4


def test_every_database_logs_any_name(database, staff, take):
    client = staff("force_release")
    take(list(AWKWARD_NAMES))
    client.post(RELEASE, confirmation(client) | {"reason": "🔥"})
    assert held_locks() == []
    logged = [entry.change_message.split("“")[1].split("”")[0] for entry in LogEntry.objects.all()]
    assert sorted(logged) == sorted(AWKWARD_NAMES.values())
    assert client.get("/admin/").status_code == 200


def deposit(pk):
    with distlock("account"), transaction.atomic():
        Account.objects.filter(pk=pk).update(balance=1)
        tell()
        hear()


@pytest.fixture
def stuck_writer(database, redis, staff, spawn, monkeypatch):
    """An operator under ATOMIC_REQUESTS, and a holder that has written and not committed."""
    client = staff("force_release")
    writer = spawn(deposit, Account.objects.create().pk)
    writer.hear()
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    return client, writer


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_the_evicted_holder_is_rolled_back_at_its_commit(stuck_writer, spawn):
    client, writer = stuck_writer
    waiter = spawn(pass_through, "account")
    client.post(RELEASE, confirmation(client))
    waiter.result()
    writer.tell()
    with pytest.raises(LockLost) as lost:
        writer.result()
    assert lost.value.rolled_back
    assert Account.objects.get().balance == 0
    assert LogEntry.objects.count() == 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_holder_that_blocks_the_database_is_evicted_and_logged_later(stuck_writer, caplog):
    client, writer = stuck_writer
    connection.cursor().execute("PRAGMA busy_timeout = 600000")  # Longer than a test may take.
    response = client.post(RELEASE, confirmation(client) | {"reason": "hung"})
    assert held_locks() == []
    assert "will be stored once it can be" in told(response)[1]
    assert "Reason: hung" in caplog.text
    assert connection.cursor().execute("PRAGMA busy_timeout").fetchone() == (600000,)
    assert not LogEntry.objects.exists()

    writer.tell()

    assert wait_until(LogEntry.objects.first).change_message.endswith("Reason: hung")


def test_a_log_entry_that_cannot_be_stored_is_told_of(operator, take, monkeypatch, caplog):
    def refuse(*args, **kwargs):
        raise DatabaseError("read only")

    take("report")
    monkeypatch.setattr(LogEntry, "save", refuse)
    assert "refused the log entry" in told(operator.post(RELEASE, confirmation(operator)))[1]
    assert held_locks() == []
    assert "Force-released “report”" in caplog.text
