"""A durable ``delay_on_commit``, on a real prefork worker."""

from unittest import mock

import pytest
from celery import Task
from django.db import connection, transaction

from django_distlock import held_locks
from django_distlock.celery import DuplicateTask, _outbox
from django_distlock.celery._cancelling import cancel
from django_distlock.models import WaitingCall
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.app import app
from tests.tasks.workers import ONCE, get, unattended, waiting

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("on commit")]


@pytest.fixture(autouse=True)
def hasty_sweep(monkeypatch):
    monkeypatch.setattr(_outbox, "_SENDERS_TIME", 0.2)


def is_done(runs, key, count=1):
    wait_until(lambda: len(runs.events(key)) >= 2 * count and not (waiting() or held_locks()))
    return runs.events(key) == count * ONCE


def test_it_is_the_message_that_was_built_at_the_call(runs, no_sweep):
    note, order = ["at the call"], []
    with transaction.atomic():
        transaction.on_commit(lambda: order.append(WaitingCall.objects.get().wakings))
        options = {"queue": "special", "priority": 6, "countdown": 0.3, "compression": "gzip"}
        tasks.plain.apply_async_on_commit(["a", note], headers={"tenant": "acme"}, **options)
        transaction.on_commit(lambda: order.append(WaitingCall.objects.get().wakings))
        note[0], called = "later", WaitingCall.objects.get().since
        assert not held_locks()
    run = runs.wait_for_start("a")
    assert (order, run["note"], run["tenant"]) == ([0, 1], "['at the call']", "acme")
    assert (run["delivery"]["routing_key"], run["delivery"]["priority"]) == ("special", 6)
    assert (run["time"] > called + 0.2, run["compression"]) == (True, "application/x-gzip")
    assert get(app.AsyncResult(run["id"])) == "a"


def test_a_rollback_leaves_nothing(runs):
    with transaction.atomic():
        with transaction.atomic():
            tasks.plain.delay_on_commit("undone")
            transaction.set_rollback(True)
        tasks.plain.delay_on_commit("kept")
    assert is_done(runs, "kept")
    assert (WaitingCall.objects.count(), runs.events("undone")) == (1, [])


@pytest.mark.parametrize("task", [tasks.durable, tasks.queueing, tasks.debounced, tasks.single])
def test_it_outlives_a_sender_that_dies_at_the_commit(runs, task):
    with transaction.atomic():
        task.delay_on_commit("a")
        connection.run_on_commit.clear()
    assert is_done(runs, "a")


def test_it_outlives_a_broker_that_is_down(runs, broker):
    broker.client.execute_command("ACL SETUSER default -lpush")
    try:
        with transaction.atomic():
            tasks.durable.delay_on_commit("a")
        assert WaitingCall.waiting().get().waits_for == "sending"
    finally:
        broker.client.execute_command("ACL SETUSER default +lpush")
    assert is_done(runs, "a")


def test_it_outlives_a_purge(runs, broker):
    with unattended(app, "special"):
        tasks.plain.apply_async_on_commit(["a"], queue="special")
        wait_until(lambda: broker.client.delete("special"))
    assert is_done(runs, "a")


def test_a_queued_twin_answers_for_it(runs, broker):
    with unattended(app, "special"):
        for _ in range(5):
            tasks.long_lease.apply_async_on_commit(["a"], queue="special")
        assert (broker.client.llen("special"), waiting()) == (1, 5)
    assert is_done(runs, "a")


def test_it_runs_itself_if_that_twin_is_revoked(runs):
    twin = tasks.plain.apply_async(["a"], countdown=3600)
    tasks.plain.delay_on_commit("a")
    twin.revoke()
    assert is_done(runs, "a")


def test_a_run_that_began_before_the_commit_does_not(runs):
    runs.begin(tasks.plain, "a")
    tasks.plain.delay_on_commit("a")
    runs.open("a")
    assert is_done(runs, "a", 2)


def test_it_passes_no_waiting_call(runs, park, no_sweep):
    runs.begin(tasks.long_queueing, "a")
    ahead = park(tasks.long_queueing, "a", queue="special")
    with unattended(app, "special"):
        runs.open("a")
        wait_until(lambda: not held_locks())
        tasks.long_queueing.delay_on_commit("a")
        wait_until(lambda: [row.waits_for for row in WaitingCall.waiting()] == 2 * ["twin"])
    assert is_done(runs, "a", 3)
    assert runs.started("a")[1] == ahead.id


def test_a_caller_that_must_know_is_told(runs):
    first = runs.begin(tasks.raising, "a")
    with pytest.raises(DuplicateTask, match=first.id):
        tasks.raising.delay_on_commit("a")
    assert waiting() == 0


def test_its_callbacks_run(runs):
    tasks.plain.apply_async_on_commit(["a"], link=tasks.plain.si("told"))
    assert is_done(runs, "told")


def test_bad_arguments_raise_at_the_call(runs):
    with transaction.atomic():
        with pytest.raises(TypeError):
            tasks.plain.delay_on_commit("a", 1, 2)
        assert not connection.run_on_commit


@pytest.mark.parametrize("mocked", [tasks.plain, Task], ids=["task", "class"])
def test_a_test_that_mocks_delay_sees_it_called_at_the_commit(runs, mocked):
    with mock.patch.object(mocked, "delay") as delay, transaction.atomic():
        tasks.plain.delay_on_commit("a")
        delay.assert_not_called()
    delay.assert_called_once_with("a")


def test_one_that_cannot_be_sent_holds_up_no_other(runs):
    with transaction.atomic():
        for key in ("unreadable", "a"):
            tasks.plain.delay_on_commit(key)
        WaitingCall.objects.filter(call__contains="unreadable").update(content_type="text/yaml")
        connection.run_on_commit.clear()
    wait_until(lambda: runs.events("a") == ONCE)
    assert waiting() == 1


def test_it_waits_for_a_worker_that_knows_the_task(runs):
    newer = app.task(is_done, name="newer", base=tasks.UniqueTask, shared=False)
    newer.delay_on_commit(None, "a")
    del app.tasks["newer"]
    wait_until(lambda: not held_locks())
    get(tasks.plain.delay("after it"))
    assert waiting() == 1


def test_a_dead_senders_arguments_do_not_replace_later_ones(runs):
    with transaction.atomic():
        tasks.debounced.delay_on_commit("a", "old")
        connection.run_on_commit.clear()
        tasks.debounced.delay_on_commit("a", "new")
    assert is_done(runs, "a")
    assert runs.entries("a")[0]["note"] == "new"


def test_a_cancelled_one_is_remembered_until_after_its_time(runs):
    tasks.durable.apply_async_on_commit(["a"], countdown=86_400)
    cancel(WaitingCall.waiting(), app)
    row = WaitingCall.objects.get()
    assert row.forget_after - row.since > 86_400 + 3600
