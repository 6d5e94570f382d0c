"""Unique tasks on a real prefork worker with a Redis broker."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import celery
import pytest
from celery import chain, chord, group
from celery.beat import ScheduleEntry, Scheduler
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from django.db import transaction
from kombu.exceptions import OperationalError

from django_distlock import LockLost, LockUnavailable, force_release, held_locks
from django_distlock.celery import DuplicateTask
from tests.project.models import Account
from tests.support.waiting import PATIENCE, wait_until
from tests.tasks import app as tasks
from tests.tasks.app import LEASE, app
from tests.tasks.workers import ONCE, get, ids, wait_for_renewal

pytestmark = [pytest.mark.usefixtures("worker"), pytest.mark.xdist_group("worker")]


def test_a_burst_gives_one_run_and_everyone_its_result(runs):
    runs.shut("a")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda note: tasks.plain.delay("a", note), range(40)))
    other = tasks.plain.delay("b")
    runs.wait_for_start("a")
    wait_for_renewal(results[0])
    results.append(tasks.plain.delay("a"))
    runs.open("a")
    assert len({result.id for result in results}) == 1
    assert [result.duplicate for result in results].count(False) == 1
    assert (get(results[-1]), get(other), runs.events("a")) == ("a", "b", ONCE)
    assert not tasks.plain.delay("a").duplicate
    wait_until(lambda: runs.events("a") == 2 * ONCE and not held_locks())


def test_raise_names_the_twin(runs):
    runs.shut("a")
    first = tasks.raising.delay("a")
    with pytest.raises(DuplicateTask, match=first.id) as caught:
        tasks.raising.delay("a")
    assert caught.value.task_id == first.id
    runs.open("a")
    get(first)


def test_queue_runs_all_of_them_one_at_a_time(runs):
    runs.shut("a")
    results = [tasks.queueing.delay("a") for _ in range(5)]
    runs.wait_for_start("a")
    runs.open("a")
    assert [get(result) for result in results] == ["a"] * 5
    assert runs.events("a") == 5 * ONCE


def test_until_started_lets_one_follow_up_queue(runs, worker):
    runs.shut("a")
    tasks.until_started.delay("a")
    runs.wait_for_start("a")
    follow_up = tasks.until_started.delay("a")
    worker.has_put_back(follow_up)
    assert (follow_up.duplicate, tasks.until_started.delay("a").id) == (False, follow_up.id)
    runs.open("a")
    get(follow_up)
    assert runs.events("a") == 2 * ONCE


def test_a_waiting_call_stays_what_it_was(runs, worker):
    runs.shut("a")
    tasks.plain.delay("a")
    runs.wait_for_start("a")
    options = {"queue": "special", "priority": 6, "retries": 2, "headers": {"trace": "x"}}
    deferred = tasks.plain.apply_async(["a"], task_id="deferred-id", **options)
    worker.has_put_back(deferred)
    assert deferred.state == "PENDING"
    runs.open("a")
    get(deferred)
    run = runs.entries("a", "start")[1]
    assert (run["id"], run["retries"], run["headers"]["trace"]) == ("deferred-id", 2, "x")
    assert (run["delivery"]["routing_key"], run["delivery"]["priority"]) == ("special", 6)
    assert run["parent_id"] is None


def test_a_retry_runs_and_outsiders_stay_duplicates(runs):
    result = tasks.retrying.delay("a")
    while len(runs.entries("a", "start")) < 2:
        with pytest.raises(DuplicateTask):
            tasks.retrying.delay("a")
    runs.open("a")
    assert (get(result), runs.events("a")) == ("a", 2 * ONCE)


def test_autoretry(runs):
    assert (get(tasks.autoretrying.delay("a")), runs.events("a")) == ("a", 2 * ONCE)


def test_a_task_may_replace_itself_with_its_twin(runs):
    assert (get(tasks.replacing.delay("a")), runs.events("a")) == ("replaced", 2 * ONCE)


def test_after_a_killed_child_a_durable_task_runs_again(runs):
    runs.shut("a")
    result = tasks.durable.delay("a")
    os.kill(runs.wait_for_start("a")["pid"], signal.SIGKILL)
    runs.open("a")
    assert (get(result), runs.events("a")) == ("a", ["start", *ONCE])


@pytest.mark.parametrize("task", [tasks.plain, tasks.limited], ids=["killed", "hard limit"])
def test_a_dead_run_blocks_its_twins_for_one_lease(runs, task):
    runs.shut("a")
    result = task.delay("a")
    pid = runs.wait_for_start("a")["pid"]
    if task is tasks.plain:
        os.kill(pid, signal.SIGKILL)
    with pytest.raises((WorkerLostError, TimeLimitExceeded)):
        get(result)
    assert all(held.expires_in <= LEASE for held in held_locks())
    wait_until(lambda: not held_locks())
    runs.open("a")
    assert get(task.delay("a")) == "a"


def test_a_copy_neither_overlaps_nor_runs_late(runs, worker):
    runs.shut("a")
    result = tasks.durable.delay("a")
    runs.wait_for_start("a")
    runs.send_again(tasks.durable, result)
    worker.has_put_back(result)
    runs.open("a")
    get(result)
    runs.send_again(tasks.durable, result)
    wait_until(lambda: worker.log().count(f"'{result.id}'] has run already") == 2)
    assert (runs.events("a"), held_locks()) == (ONCE, [])
    assert app.AsyncResult(result.id).state == "SUCCESS"


@pytest.mark.parametrize("task", [tasks.plain, tasks.durable], ids=["early", "late"])
def test_a_new_call_with_a_finished_calls_id_is_no_copy(runs, task):
    for count in (1, 2):
        task.apply_async(["a"], task_id=f"reused by {task.name}", countdown=0.01)
        runs.wait_for_start("a", count)
        wait_until(lambda: not held_locks())


def test_a_finished_message_with_no_headers_is_known_by_its_id(runs, worker):
    result = app.send_task("durable", ["a"])
    get(result)
    app.send_task("durable", ["a"], task_id=result.id)
    wait_until(lambda: f"'{result.id}'] has run already" in worker.log())
    assert runs.events("a") == ONCE


def test_a_bare_send_task_twin_is_skipped_as_revoked(runs):
    runs.shut("a")
    first = app.send_task("plain", ["a"])
    runs.wait_for_start("a")
    twin = app.send_task("plain", kwargs={"key": "a", "note": "other"})
    wait_until(lambda: twin.state == "REVOKED")
    assert tasks.plain.delay("a").id == first.id
    runs.open("a")
    get(first)
    assert runs.events("a") == ONCE


def test_after_a_revocation_from_outside_the_project_the_next_call_runs(runs):
    revoked = tasks.long_lease.apply_async(["a"], countdown=3600)
    app.backend.mark_as_revoked(revoked.id)  # As a recent worker does on the broadcast.
    assert (get(tasks.long_lease.delay("a")), runs.events("a")) == ("a", ONCE)


def test_a_discarded_message_frees_its_claim(runs):
    revoked = tasks.quiet.apply_async(["a"], countdown=2)
    revoked.revoke()
    wait_until(lambda: not held_locks())
    assert runs.events("a") == []


def test_after_expiry_the_next_call_runs(runs):
    tasks.plain.apply_async(["a"], countdown=3600, expires=0.5)
    wait_until(lambda: not held_locks())
    assert (get(tasks.plain.delay("a")), runs.events("a")) == ("a", ONCE)


def test_a_call_does_not_rely_on_a_twin_whose_publish_fails(runs, monkeypatch):
    send_task, calls = app.send_task, []

    def fail_first(*args, **options):
        if calls:
            return send_task(*args, **options)
        calls.append(pool.submit(lambda: tasks.plain.delay("a").id))
        time.sleep(0.3)
        raise OperationalError

    monkeypatch.setattr(app, "send_task", fail_first)
    with ThreadPoolExecutor(1) as pool, pytest.raises(OperationalError):
        tasks.plain.delay("a")
    assert get(app.AsyncResult(calls[0].result())) == "a"


def test_a_countdown_longer_than_the_claims_life(runs):
    first = tasks.short_claim.apply_async(["a"], countdown=3600)
    wait_for_renewal(first)
    assert tasks.short_claim.delay("a").id == first.id


def test_a_canvas_with_twins_completes(runs):
    runs.shut("a")
    tasks.plain.delay("a")
    runs.wait_for_start("a")
    twin = tasks.plain.si("a")
    in_chain = chain(twin.clone(), tasks.plain.s(), tasks.collect.s()).delay()
    in_group = group(twin.clone(), twin.clone()).delay()
    in_chord = chord([twin.clone(), twin.clone()], tasks.collect.s()).delay()
    app.send_task("plain", ["a"], link=tasks.plain.si("linked"))
    runs.open("a")
    assert (get(in_chain), get(in_group), get(in_chord)) == ("a", ["a", "a"], ["a", "a"])
    runs.wait_for_start("linked")
    assert runs.events("a") == 8 * ONCE


def test_beat_skips_quietly_during_a_run(runs):
    runs.shut("a")
    entry = ScheduleEntry(name="tick", task="raising", schedule=1, args=["a"], app=app)
    beat = Scheduler(app, lazy=True)
    first = beat.apply_async(entry, advance=False)
    runs.wait_for_start("a")
    assert beat.apply_async(entry, advance=False).duplicate
    runs.open("a")
    assert (get(first), runs.events("a")) == ("a", ONCE)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_delay_on_commit_claims_only_after_the_commit(runs, database):
    with suppress(KeyError), transaction.atomic():
        tasks.plain.delay_on_commit("a")
        raise KeyError
    assert held_locks() == []
    with transaction.atomic():
        tasks.plain.delay_on_commit("a")
    wait_until(lambda: runs.events("a") == ONCE and not held_locks())


def test_claims_and_runs_are_listed_without_arguments_and_can_be_released(runs):
    runs.shut("secret")
    running = tasks.with_lease.delay("secret")
    queued = tasks.plain.apply_async(["secret"], countdown=3600)
    runs.wait_for_start("secret")
    claim, run = held_locks()
    assert (claim.kind, claim.task_name, claim.task_id) == ("task", "plain", queued.id)
    assert (run.kind, run.task_name, run.task_id) == ("task", "with_lease", running.id)
    assert "secret" not in repr(held_locks()) + claim.describe() + run.describe()
    assert (claim.call, run.call) == ("['secret']", "('secret',)")
    assert force_release(claim.name, claim.token)
    runs.open("secret")
    assert get(running) == run.token
    assert get(tasks.plain.delay("secret")) == "secret"


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_run_that_lost_its_lease_is_rolled_back(runs, database):
    runs.shut("a")
    result = tasks.writing.delay("a")
    runs.wait_for_start("a")
    assert force_release(held_locks()[0].name)
    runs.open("a")
    with pytest.raises(LockLost):
        get(result)
    assert not Account.objects.exists()


def test_with_redis_down_the_sender_raises_and_the_worker_defers(runs, lock_server, worker):
    lock_server.stop()
    try:
        with pytest.raises(LockUnavailable):
            tasks.plain.delay("a")
        result = app.send_task("plain", ["a"])
        worker.has_put_back(result)
        assert runs.events("a") == []
    finally:
        lock_server.start()
    assert (get(result), runs.events("a")) == ("a", ONCE)


def test_a_failure_before_the_start_frees_the_claim(runs):
    with pytest.raises(PermissionError):
        get(tasks.unprepared.delay("a"))
    wait_until(lambda: not held_locks())


def test_a_task_may_send_itself_again(runs):
    tasks.rescheduling.delay("a")
    wait_until(lambda: runs.events("a") == 2 * ONCE and not held_locks())


def test_a_deferral_keeps_the_serializer_and_hides_what_was_hidden(runs, worker):
    runs.shut("a")
    tasks.plain.delay("a")
    runs.wait_for_start("a")
    options = {"serializer": "pickle", "argsrepr": "(hidden)", "task_id": "pickled"}
    deferred = tasks.plain.apply_async(["a", {1, 2}], **options)
    worker.has_put_back(deferred)
    runs.open("a")
    get(deferred)
    assert runs.entries("a", "start")[1]["argsrepr"] == "(hidden)"


def test_a_countdown_past_the_visibility_timeout_runs_once(runs, worker):
    result = tasks.plain.apply_async(["a"], countdown=1.5)
    wait_until(lambda: worker.messages(result))
    with app.connection(transport_options={"visibility_timeout": 0}) as connection:
        connection.default_channel.qos.restore_visible(num=1000, interval=1)
    get(result)
    wait_until(lambda: f"'{result.id}'] has run already" in worker.log())
    assert (runs.events("a"), worker.messages(result) > 1) == (ONCE, True)


def test_track_started_marks_a_run_and_not_a_wait(runs, worker):
    first = runs.begin(tasks.tracked, "a")
    second = worker.has_put_back(tasks.tracked.delay("a"))
    assert (first.state, second.state) == ("STARTED", "PENDING")
    runs.open("a")
    get(second)


def test_track_started_leaves_the_result_of_a_finished_message(runs, worker):
    task = tasks.tracked_failure  # This backend would refuse to overwrite a success.
    result = task.delay("a")
    result.get(timeout=PATIENCE, propagate=False)
    runs.send_again(task, result)
    wait_until(lambda: f"'{result.id}'] has run already" in worker.log())
    assert app.backend.get_task_meta(result.id, cache=False)["status"] == "FAILURE"


def test_a_call_straight_after_a_revocation_runs(runs):
    for key in "0123456789":
        tasks.plain.apply_async([key], countdown=3600).revoke()
        result = tasks.plain.delay(key)
        assert (result.duplicate, get(result)) == (False, key)


def test_a_call_straight_after_a_termination_runs(runs):
    first = runs.begin(tasks.long_lease, "a")
    first.revoke(terminate=True, signal="SIGKILL")
    second = tasks.long_lease.delay("a")
    with pytest.raises(TaskRevokedError):
        get(first)
    runs.open("a")
    assert (get(second), runs.started("a")) == ("a", ids([first, second]))


def test_a_header_named_headers_hides_nothing(runs, worker):
    runs.begin(tasks.plain, "a")
    headers = {"outer": 1, "headers": {"inner": 2}}
    call = worker.has_put_back(tasks.plain.apply_async(["a"], task_id="nested", headers=headers))
    runs.open("a")
    get(call)
    assert runs.entries("a")[-1]["headers"].items() >= {"outer": 1, "inner": 2}.items()


def test_pydantic_models_as_arguments(runs, worker):
    def order(**fields):
        model = tasks.Order(**fields)
        return model if tasks.SENDS_MODELS else model.model_dump()

    runs.shut("a")
    first = tasks.typed.delay(order(key="a"))
    runs.wait_for_start("a")
    assert tasks.typed.delay(order=order(key="a", lines=1)).id == first.id
    other = worker.has_put_back(tasks.typed.delay(order(key="a", lines=2)))
    runs.open("a")
    assert get(first) == get(other) == ("Order" if celery.VERSION >= (5, 5) else "dict")
