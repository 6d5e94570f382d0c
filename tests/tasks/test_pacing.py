"""``rate`` and ``debounce`` on a real prefork worker."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from django_distlock import LockUnavailable, distlock, force_release
from django_distlock.celery._cancelling import cancel
from django_distlock.models import WaitingCall
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.app import QUIET, WINDOW, app
from tests.tasks.workers import ONCE, get, ids, unattended, waiting, without_the_table

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("pacing")]


def notes(runs, key):
    return [entry["note"] for entry in runs.entries(key, "start")]


class TestRate:
    @pytest.mark.parametrize("task", [tasks.paced, tasks.paced_single], ids=["alone", "limited"])
    def test_calls_over_it_wait_for_the_clock(self, runs, worker, no_sweep, task):
        began = time.time()
        calls = [task.delay(str(number)) for number in range(8)]
        assert [get(call) for call in calls] == list("01234567")
        starts = sorted(entry["time"] for entry in runs.entries(event="start"))
        assert len(starts) == 8
        assert all(start - began >= n // 2 * WINDOW for n, start in enumerate(starts))
        assert sum(map(worker.messages, calls)) <= 3 * 8

    def test_a_group_shares_a_rate_for_each_key(self, runs, park):
        get(tasks.hourly.delay("red"))
        call = park(tasks.hourly_too, "red")
        assert get(tasks.hourly_too.delay("blue")) == "blue"
        assert (WaitingCall.waiting().get().waits_for, call.state) == ("rate", "PENDING")
        assert tasks.hourly_too.delay("red").id == call.id

    def test_a_deploy_that_raises_it_frees_the_calls_that_wait(self, runs, park):
        get(tasks.hourly.delay("red"))
        call = park(tasks.hourly, "red")
        line = WaitingCall.waiting().get().line
        with distlock(line, rate="1/d"):  # The task's rate when the call was stored.
            WaitingCall.objects.update(rate=f"1/d {line}")
        force_release(f"rate:3600s:{line}")
        assert get(call) == "red"

    def test_under_a_limit_a_full_rate_holds_up_no_other(self, runs, park, no_sweep):
        runs.begin(tasks.hourly_single, "red")
        for number in range(25):
            tasks.hourly_single.delay("red", number)
        wait_until(lambda: waiting() == 25)
        other = park(tasks.hourly_single, "blue")
        runs.open("red")
        assert (get(other), runs.events("red")) == ("blue", ONCE)


class TestDebounce:
    def test_a_burst_runs_once_with_the_last_arguments(self, runs, worker):
        with unattended(app, "special"):
            held_back = runs.begin(tasks.debounced, "a", task_id="not debounced")
            calls = [tasks.debounced.delay("a", number) for number in range(50)]
        assert [call.duplicate for call in calls] == [False] + 49 * [True]
        runs.open("a")
        assert (get(calls[-1]), set(ids(calls))) == ("a", {calls[0].id})
        assert (runs.started("a"), notes(runs, "a")) == (ids([held_back, calls[0]]), ["", "49"])
        assert worker.messages(calls[0]) == 2

    def test_it_runs_after_the_quiet_with_no_sweep(self, runs, no_sweep):
        tasks.debounced.delay("a", "first")
        time.sleep(QUIET / 2)
        last_sent = time.time()
        get(tasks.debounced.delay("a", "last"))
        run = runs.entries("a", "start")[-1]
        assert (run["note"], run["time"] >= last_sent + QUIET) == ("last", True)

    def test_a_stream_runs_all_the_same_and_its_last_call_is_not_missed(self, runs):
        def stream(key):
            calls = []
            while len(runs.started(key)) < 3:
                calls.append(tasks.impatient.delay(key, len(calls)).id)
            connections.close_all()
            return calls

        with ThreadPoolExecutor() as threads:
            streams = dict(zip("ab", threads.map(stream, "ab"), strict=True))
        for key, calls in streams.items():
            get(app.AsyncResult(calls[-1]))
            last_of_each = {task_id: str(number) for number, task_id in enumerate(calls)}
            assert dict(zip(runs.started(key), notes(runs, key), strict=True)) == last_of_each

    def test_it_outlives_a_wipe_and_a_broker_that_is_down(self, runs, broker, lock_server):
        broker.client.execute_command("ACL SETUSER default -lpush")
        try:
            call = tasks.debounced.delay("a")
            lock_server.client.flushall()
        finally:
            broker.client.execute_command("ACL SETUSER default +lpush")
        assert get(call) == "a"

    def test_async_code_can_join(self, runs):
        async def send():
            return tasks.patient.delay("a")

        assert tasks.patient.delay("a").id == asyncio.run(send()).id

    def test_a_cancelled_burst_is_not_joined(self, runs):
        first = tasks.patient.delay("a")
        assert WaitingCall.waiting().get().waits_for == "debounce"
        cancel(WaitingCall.waiting(), app)
        assert (first.state, tasks.patient.delay("a").duplicate) == ("REVOKED", False)

    def test_calls_with_a_time_or_a_canvas_are_not_debounced(self, runs):
        tasks.patient.delay("a")
        assert get(tasks.patient.apply_async(["a"], countdown=0.01)) == "a"
        assert get((tasks.patient.s("a") | tasks.collect.s()).delay()) == "a"

    def test_without_the_table_the_caller_is_told(self, runs):
        with without_the_table(), pytest.raises(LockUnavailable, match="table of waiting calls"):
            tasks.patient.delay("a")
