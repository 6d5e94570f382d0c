"""A confirmation cancels what it showed, and says what became of the rest."""

from types import SimpleNamespace

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import OperationalError, connections, transaction

from django_distlock.admin import _cancel
from django_distlock.celery import UniqueTask, _cancelling
from django_distlock.models import WaitingCall
from tests.operations.backlog import CALLS, CANCEL, form_of, row, still_waiting, store
from tests.operations.helpers import Html, told

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def operator(database, redis, staff, no_tasks):
    return staff("cancel_waitingcall")


@on_sqlite
def test_all_that_match_spares_older_rows_that_came_into_view_later(operator):
    uncommitted, elsewhere, _ = store(row("late"), row("moved", line="task:a:1"), row("shown"))
    WaitingCall.objects.filter(pk=uncommitted.pk).delete()
    address = f"{CANCEL}?all=1&waits_for=limit"
    form = form_of(operator.get(address))
    uncommitted.save()  # As delay_on_commit's does, it took its id before the page was shown.
    WaitingCall.objects.filter(pk=elsewhere.pk).update(line=uncommitted.line)
    assert told(operator.post(address, form)) == ["Cancelled 1 call: export shown."]
    assert still_waiting() == ["late", "moved"]


@on_sqlite
def test_a_debounced_call_that_got_other_arguments_is_spared(operator, export):
    @export.app.task(base=UniqueTask, name="index", shared=False, unique_on=["shop"], debounce=60)
    def index(shop, reason): ...

    changed, _ = index.delay(1, "bad"), index.delay(2, "bad")
    form = form_of(operator.get(CANCEL, {"all": 1}))
    index.delay(1, "good")
    assert told(operator.post(CANCEL, form)) == [
        "Cancelled 1 call: index(2, 'bad').",
        f"A later call has changed its arguments, so not cancelled: {changed.id}.",
    ]
    assert still_waiting() == ["(1, 'good')"]


@on_sqlite
def test_of_two_operators_at_once_the_second_is_told(operator, monkeypatch):
    (call,), cancel = store(row()), _cancel.cancel
    form = form_of(operator.get(CANCEL, {"call": call.pk}))
    monkeypatch.setattr(_cancel, "cancel", lambda ids: cancel(ids) and cancel(ids))
    assert told(operator.post(CANCEL, form)) == [f"Already cancelled: {call.task_id}."]


@on_sqlite
def test_a_cancellation_that_fails_half_way_is_logged(operator, monkeypatch):
    def fail(ids):
        cancel(ids)
        raise OperationalError("The server has gone away.")

    (call,), cancel = store(row()), _cancel.cancel
    form = form_of(operator.get(CANCEL, {"call": call.pk}))
    monkeypatch.setattr(_cancel, "cancel", fail)
    assert "could not be completed" in Html(operator.post(CANCEL, form)).text
    assert LogEntry.objects.get().change_message.startswith("May have cancelled the task export")


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_middlewares_transaction_does_not_hold_the_cancelled_rows(operator, monkeypatch):
    """The waker has a connection of its own, on which it would wait for those rows for ever."""

    def wake(*arguments):
        with _cancelling._backlog.table() as calls:
            seen.extend(calls.filter(ticket=""))

    (call,), seen = store(row()), []
    form = form_of(operator.get(CANCEL, {"call": call.pk}))
    monkeypatch.setattr(_cancelling, "wake", wake)
    with transaction.atomic():
        operator.post(CANCEL, form)
    assert (seen, still_waiting(), LogEntry.objects.count()) == ([], [], 1)


@on_sqlite
def test_it_is_logged_under_a_router_that_allows_no_relations(operator, settings):
    (call,) = store(row())
    form = form_of(operator.get(CANCEL, {"call": call.pk}))
    ContentType.objects.get_for_model(WaitingCall)
    settings.DATABASE_ROUTERS = [SimpleNamespace(allow_relation=lambda *rows, **hints: False)]
    operator.post(CANCEL, form)
    assert LogEntry.objects.count() == 1


@on_sqlite
def test_a_tenants_staff_cannot_reach_the_calls_of_all_tenants(operator, monkeypatch):
    store(row())
    assert "every tenant" not in Html(operator.get(CANCEL, {"all": 1})).text
    monkeypatch.setattr("django_distlock.admin._tenants.uses_django_tenants", lambda: True)
    monkeypatch.setattr(connections["default"], "schema_name", "public", raising=False)
    assert "every tenant" in Html(operator.get(CANCEL, {"all": 1})).text
    monkeypatch.setattr(connections["default"], "schema_name", "acme")
    assert [operator.get(page).status_code for page in (CALLS, CANCEL)] == [403, 403]
