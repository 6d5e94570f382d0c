import json
from datetime import datetime

import pytest
from django.core.management import CommandError

from django_distlock import held_locks
from django_distlock.celery._sweep import turn_of
from django_distlock.celery._waker import flag
from django_distlock.models import WaitingCall
from tests.operations.backlog import LINE, row, store
from tests.operations.helpers import manage
from tests.support.waiting import wait_until
from tests.tasks.workers import without_the_table

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.mark.oldest
def test_waiting_prints_a_line_per_call_and_needs_no_redis(database):
    assert manage("waiting") == "No waiting calls found.\n"
    store(row("('\x1b[2J',)", task_id="a", wakings=1), row(task_id="b", since=None))
    heading, first, second = manage("waiting").splitlines()
    assert heading.split() == ["ID", "PLACE", "WAITED", "WAITS", "FOR", "CALL"]
    assert first.endswith(r"worker     export('\x1b[2J',)")
    assert second.split() == ["b", "2", "-", "limit", "export"]
    (record,) = json.loads(manage("waiting", "2j", "--json"))
    assert 90 <= record.pop("waited") < 600
    assert datetime.fromisoformat(record.pop("since")).tzinfo
    assert record == {
        "task_name": "export",
        "task_id": "a",
        "call": "('\x1b[2J',)",
        "line": LINE,
        "place": 1,
        "waits_for": "limit",
        "limit": 1,
        "rate": "",
        "sent": True,
    }


@on_sqlite
def test_places_are_right_among_very_many_lines(database):
    WaitingCall.objects.bulk_create(
        row(f"({n // 1100})", line=f"task:{n % 1100}") for n in range(2200)
    )
    assert [call["place"] for call in json.loads(manage("waiting", "(1)", "--json"))] == [2] * 1100


def test_cancel_answers_for_each_id_and_needs_no_redis(database, no_tasks):
    store(row("(1,)", task_id="a"), row(task_id="b"), row(task_id="c", line="", ticket="shown"))
    assert manage("cancel", "a", "a") == "Cancelled a: export(1,)\n"
    assert manage("cancel", "a") == "'a' was already cancelled.\n"
    with pytest.raises(CommandError) as error:
        manage("cancel", "B", "c", "\udc80")
    assert str(error.value).splitlines() == [
        "'B' is not the id of a waiting call.",
        "'c' has already started, so it was not cancelled.",
        r"'\udc80' is not the id of a waiting call.",
    ]
    with pytest.raises(CommandError, match="'none' is not"):
        manage("cancel", "none", "b")
    assert not WaitingCall.waiting().exists()


@on_sqlite
@pytest.mark.parametrize("arguments", [["waiting"], ["cancel", "a"]])
def test_a_missing_table_is_explained(database, arguments):
    with without_the_table(), pytest.raises(CommandError, match="cannot be used: no such table"):
        manage(*arguments)


@pytest.mark.slow
@pytest.mark.oldest
@pytest.mark.parametrize("deployment", ["sqlite+redis"], indirect=True)
def test_a_backlog_is_steered_from_a_terminal(backlog):
    running, bad, good = backlog.fill(2)
    flag([turn_of(["export"])], 600)  # No sweep may do it in the command's place.
    store(row(task_id=running.id, line="", ticket="cancelled:1"))  # An earlier use of its id.
    queued = backlog.export.apply_async(["red", 3], queue="unattended")
    with pytest.raises(CommandError, match=r"has already started.*\n.*is queued in the broker"):
        manage("cancel", running.id, bad.id, queued.id)
    assert bad.state == "REVOKED"

    run = next(held for held in held_locks("task:") if held.task_id == running.id)
    assert len(manage("release", run.name).splitlines()) == 2
    wait_until(lambda: backlog.started() == [0, 2])
    backlog.finish(good)
