"""Calls that wait in the table, on a real prefork worker with a Redis broker."""

import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import time_machine
from celery import Celery, chain, chord
from celery.exceptions import TaskRevokedError
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connections, transaction
from kombu.exceptions import DecodeError

from django_distlock import LockBusy, LockLost, LockUnavailable, held_locks
from django_distlock._tasks import messages
from django_distlock.celery import _backlog
from django_distlock.celery._cancelling import cancel
from django_distlock.celery._copies import Unsendable, send_ticketed
from django_distlock.celery._revocations import report_cancelled
from django_distlock.celery._waker import fail
from django_distlock.models import WaitingCall
from tests.operations.helpers import LIST, Html, manage
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.app import COOLDOWN, LEASE, app
from tests.tasks.workers import ONCE, get, ids, unattended, waiting, without_the_table

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("worker")]


def send_a_copy(result, ticket):
    """As a sweep does that takes the last copy for lost."""
    send_ticketed(app, WaitingCall.objects.get(task_id=result.id), ticket)


class TestWaiting:
    def test_in_order_with_no_slot_no_retry_and_two_messages(self, runs, worker, park, no_sweep):
        first = runs.begin(tasks.long_queueing, "a")
        calls = [park(tasks.long_queueing, "a") for _ in range(12)]
        assert get(tasks.plain.delay("b")) == "b"
        assert (waiting(), {call.state for call in calls}) == (12, {"PENDING"})
        runs.open("a")
        get(calls[-1])
        assert runs.started("a") == ids([first, *calls])
        assert runs.events("a") == 13 * ONCE
        assert {entry["retries"] for entry in runs.entries()} == {0}
        assert ({worker.messages(call) for call in calls}, waiting()) == ({2}, 0)

    def test_a_burst_costs_at_most_three_messages_a_run(self, runs, worker, no_sweep):
        calls = [tasks.long_queueing.delay("a") for _ in range(40)]
        assert [get(call) for call in calls] == 40 * ["a"]
        assert runs.events("a") == 40 * ONCE
        assert max(map(worker.messages, calls)) <= 3

    def test_a_newcomer_does_not_pass_a_call_on_its_way(self, runs, park, no_sweep):
        first = runs.begin(tasks.long_queueing, "a")
        ahead = park(tasks.long_queueing, "a", queue="special")
        with unattended(app, "special"):
            runs.open("a")
            get(first)
            newcomer = park(tasks.long_queueing, "a")
        get(newcomer)
        assert runs.started("a") == ids([first, ahead, newcomer])

    def test_it_keeps_its_expiry_time_limits_and_canvas(self, runs, worker, park, no_sweep):
        runs.begin(tasks.long_queueing, "a")
        expires = datetime.now(UTC) + timedelta(hours=1)
        limited = park(tasks.long_queueing, "a", expires=expires, time_limit=99)
        twin = tasks.long_queueing.si("a")
        chained = chain(twin.clone(), tasks.collect.s()).delay()
        gathered = chord([twin.clone(), twin.clone()], tasks.collect.s()).delay()
        wait_until(lambda: waiting() == 4)
        runs.open("a")
        assert (get(limited), get(chained), get(gathered)) == ("a", "a", ["a", "a"])
        run = runs.entries("a", "start")[1]
        assert (datetime.fromisoformat(run["expires"]), run["timelimit"]) == (expires, [99, None])

    def test_it_keeps_its_error_callback(self, runs, park, no_sweep):
        runs.begin(tasks.failing_single, "a")
        park(tasks.failing_single, "b", link_error=tasks.plain.si("told"))
        runs.open("a")
        wait_until(lambda: runs.events("told") == ONCE)

    def test_a_revoked_or_expired_one_makes_way(self, runs, park, no_sweep):
        first = runs.begin(tasks.long_queueing, "a")
        revoked = park(tasks.long_queueing, "a")
        expired = park(tasks.long_queueing, "a", expires=2)
        last = park(tasks.long_queueing, "a")
        revoked.revoke()
        time.sleep(2)
        runs.open("a")
        get(last)
        assert runs.started("a") == ids([first, last])
        assert (revoked.state, expired.state, waiting()) == ("REVOKED", "REVOKED", 0)

    def test_it_stays_revoked_for_a_worker_that_never_heard(self, runs, park, monkeypatch):
        first = runs.begin(tasks.single, "a")
        revoked, last = park(tasks.single, "b"), park(tasks.single, "c")
        monkeypatch.setattr(app.control, "broadcast", lambda *args, **options: None)
        revoked.revoke()
        runs.open("a")
        get(last)
        assert (runs.started(), revoked.state) == (ids([first, last]), "REVOKED")
        wait_until(lambda: not held_locks())

    def test_it_stands_for_its_twins_for_longer_than_a_lease(self, runs, park):
        runs.begin(tasks.single, "a")
        call = park(tasks.single, "b")
        wait_until(lambda: any(held.ttl > LEASE for held in held_locks(":queued")))
        assert tasks.single.delay("b").id == call.id
        runs.open("a")
        get(call)

    def test_a_second_delivery_leaves_it_standing_for_its_twins(self, runs, worker, park):
        """The worker cuts the claim of each message that it receives down to a lease."""
        runs.begin(tasks.single, "a")
        call = park(tasks.single, "b")
        args, kwargs, options = json.loads(WaitingCall.objects.get().body)
        headers = options["headers"] | {"distlock_deferrals": 1}
        app.send_task("single", args, kwargs, task_id=call.id, headers=headers)
        worker.has_put_back(call, times=2)
        wait_until(lambda: any(held.ttl > LEASE for held in held_locks(":queued")))
        runs.open("a")
        assert (get(call), runs.events("b")) == ("b", ONCE)

    def test_the_sweep_sends_it_in_its_own_tenant(self, runs, park, settings):
        """The worker has a receiver that stamps each message with the current tenant."""
        holder = runs.begin(tasks.queueing, "a", headers={"tenant": "acme"})
        call = park(tasks.queueing, "a", headers={"tenant": "acme"})
        runs.kill(holder)
        runs.open("a")
        get(call)
        assert runs.entries("a", "end")[-1]["tenant"] == "acme"

    def test_it_gets_no_header_from_the_run_that_wakes_it(self, runs, park, no_sweep):
        runs.begin(tasks.long_queueing, "a", headers={"tenant": "acme"})
        call = park(tasks.long_queueing, "a", compression="gzip", message_id="mine")
        runs.open("a")
        get(call)
        run = runs.entries("a")[-1]
        assert (run["tenant"], "tenant" in run["headers"]) == ("", False)
        assert (run["compression"], run["properties"]["message_id"]) == (
            "application/x-gzip",
            "mine",
        )

    def test_its_times_are_on_the_databases_clock(self, runs, park, no_sweep):
        runs.begin(tasks.long_queueing, "a")
        call = park(tasks.long_queueing, "a")
        with time_machine.travel(datetime.now(UTC) + timedelta(days=1)):
            row = _backlog.begin_waking(WaitingCall.objects.get().key, 0, lease=0.01)
        assert row.wake_after - row.since < 3600
        wait_until(lambda: _backlog.first_in(row.line, 1)[0].due_in <= 0)  # Its copy is overdue.
        runs.open("a")
        get(call)


def store_away():
    return patch.object(messages, "ask", side_effect=LockUnavailable("It is away."))


class TestCancelling:
    def test_it_ends_the_call_and_frees_its_claim(self, runs, park, no_sweep):
        first = runs.begin(tasks.single, "a")
        bad, last = park(tasks.single, "b", argsrepr="(<card>)"), park(tasks.single, "c")
        chosen = WaitingCall.objects.filter(task_id=bad.id)
        assert cancel(chosen, app) == [("single", bad.id, "(<card>)")]
        assert (cancel(chosen, app), bad.state, chosen.get().body) == ([], "REVOKED", b"")
        again = park(tasks.single, "b")
        runs.open("a")
        get(again)
        assert runs.started() == ids([first, last, again])

    def test_it_fails_the_calls_chord(self, runs, no_sweep):
        runs.begin(tasks.single, "a")
        gathered = chord([tasks.single.si("b"), tasks.plain.si("c")], tasks.collect.s()).delay()
        wait_until(waiting)
        cancel(WaitingCall.waiting(), app)
        wait_until(lambda: gathered.state == "FAILURE")

    def test_with_the_store_away_each_is_reported_once_and_freed_later(self, runs, park, no_sweep):
        first = runs.begin(tasks.single, "a")
        calls = [park(tasks.single, key) for key in "bc"]
        with patch.object(app.backend, "mark_as_revoked") as report:
            with store_away():
                cancel(WaitingCall.waiting(), app)
            assert sorted(each.args[0] for each in report.mock_calls) == sorted(ids(calls))
            assert [row.is_cancelled for row in WaitingCall.objects.all()] == [True, True]
            WaitingCall.objects.update(wake_after=0)
            report_cancelled(app, 60)
        assert report.call_count == 2
        assert {held.task_id for held in held_locks()} - {""} == {first.id}
        assert [row.body for row in WaitingCall.objects.all()] == [b"", b""]

    def test_one_that_cannot_be_sent_stays_until_its_claim_is_freed(self, runs, park, no_sweep):
        def fail_it():
            fail(app, WaitingCall.objects.get(), error, 60)

        runs.begin(tasks.single, "a")
        call, error = park(tasks.single, "b"), Unsendable("It is too large.")
        error.__cause__ = ValueError()
        with store_away(), pytest.raises(LockUnavailable):
            fail_it()
        assert (waiting(), call.state) == (1, "PENDING")
        fail_it()
        assert (waiting(), call.state) == (0, "FAILURE")
        assert call.id not in [held.task_id for held in held_locks()]

    def test_a_sweep_finishes_what_a_process_without_the_tasks_began(self, runs, park):
        runs.begin(tasks.single, "a")
        call = park(tasks.single, "b")
        cancel(WaitingCall.waiting(), Celery(set_as_current=False, fixups=[]))
        wait_until(lambda: call.state == "REVOKED" and not waiting())

    @pytest.mark.parametrize("by", ["this process", "async code", "a program such as Flower"])
    def test_a_revocation_removes_it_for_good(self, runs, park, no_sweep, by):
        async def revoke():
            call.revoke()

        runs.begin(tasks.single, "a")
        call = park(tasks.single, "b")
        if by == "a program such as Flower":
            app.control.broadcast("revoke", arguments={"task_id": call.id})
            wait_until(lambda: not waiting())
        else:
            asyncio.run(revoke()) if by == "async code" else call.revoke()
        assert (waiting(), WaitingCall.objects.get().is_cancelled) == (0, True)

    def test_one_that_was_revoked_before_the_worker_started_never_waits(self, runs, monkeypatch):
        runs.begin(tasks.single, "a")
        with monkeypatch.context() as patch:
            patch.setattr(app.control, "broadcast", lambda *args, **options: None)
            app.control.revoke("revoked early")
        tasks.single.apply_async(["b"], task_id="revoked early")
        wait_until(lambda: any(row.is_cancelled for row in WaitingCall.objects.all()))


class TestFaults:
    @pytest.mark.parametrize("task", [tasks.queueing, tasks.steady], ids=["early", "late"])
    def test_of_several_copies_one_runs_also_after_a_wipe(
        self, runs, worker, park, lock_server, task
    ):
        first = runs.begin(task, "a")
        call = park(task, "a")
        row = WaitingCall.objects.get()
        runs.open("a")
        get(call)
        wait_until(lambda: not held_locks())
        lock_server.client.flushall()
        send_ticketed(app, row, "late")
        worker.has_put_back(call, times=2)
        WaitingCall.objects.all().delete()  # As when a long queue has outlasted its memory.
        lock_server.client.flushall()
        send_ticketed(app, row, "later")
        worker.has_put_back(call, times=3)
        assert (runs.started("a"), waiting()) == (ids([first, call]), 0)

    def test_the_first_message_may_come_back_after_a_wipe(self, runs, worker, park, lock_server):
        """As when it was stored, and the worker was told that it had not been."""
        first = runs.begin(tasks.steady, "a")
        call = park(tasks.steady, "a")
        runs.open("a")
        get(call)
        wait_until(lambda: not held_locks())
        lock_server.client.flushall()
        worker.has_put_back(runs.send_again(tasks.steady, call, distlock_deferrals=1), 2)
        assert runs.started("a") == ids([first, call])

    def test_a_copy_that_comes_too_soon_keeps_its_place(self, runs, worker, park, no_sweep):
        first = runs.begin(tasks.long_queueing, "a")
        calls = [park(tasks.long_queueing, "a") for _ in range(2)]
        send_a_copy(calls[0], "early")
        worker.has_put_back(calls[0], times=2)
        runs.open("a")
        get(calls[1])
        assert runs.started("a") == ids([first, *calls])

    def test_a_copy_that_the_broker_loses_is_sent_again(self, runs, park, broker):
        runs.begin(tasks.queueing, "a")
        call = park(tasks.queueing, "a", queue="special")
        with unattended(app, "special"):
            runs.open("a")
            wait_until(lambda: broker.client.delete("special"))
        assert (get(call), runs.events("a")) == ("a", 2 * ONCE)

    @pytest.mark.parametrize("row", ["kept", "forgotten"])
    def test_with_acks_late_a_woken_run_outlives_its_process(self, runs, park, row):
        runs.begin(tasks.steady, "a")
        call = park(tasks.steady, "a")
        runs.shut(call.id)
        runs.open("a")
        runs.wait_for_start("a", 2)
        if row == "forgotten":
            WaitingCall.objects.all().delete()
        runs.kill(call)
        runs.open(call.id)
        assert (get(call), runs.started("a")[1:]) == ("a", [call.id, call.id])

    def test_one_that_fails_before_its_start_holds_up_nobody(self, runs, park, no_sweep):
        runs.begin(tasks.fussy_single, "a")
        refused, unknown, last = (park(tasks.fussy_single, key) for key in "bcd")
        runs.shut(f"before {refused.id}")
        WaitingCall.objects.filter(task_id=unknown.id).update(task_name="removed")
        runs.open("a")
        assert (get(last), waiting()) == ("d", 0)
        wait_until(lambda: refused.state == unknown.state == "FAILURE")

    def test_a_call_that_cannot_be_read_fails_and_holds_up_nobody(self, runs, park, no_sweep):
        runs.begin(tasks.single, "a")
        broken, last = park(tasks.single, "b"), park(tasks.single, "c")
        WaitingCall.objects.filter(task_id=broken.id).update(body=b"{")
        runs.open("a")
        assert get(last) == "c"
        with pytest.raises(DecodeError):
            get(broken)
        wait_until(lambda: not held_locks())

    def test_without_the_table_calls_wait_in_the_broker(self, runs, worker, park):
        with without_the_table():
            runs.begin(tasks.single, "a")
            calls = [park(tasks.single, key, queue="special", priority=6) for key in "bcd"]
            worker.has_put_back(calls[0], times=2)
            with transaction.atomic():
                assert (WaitingCall.count_by_line(), User.objects.count()) == ({}, 0)
            runs.open("a")
            assert [get(call) for call in calls] == list("bcd")
        assert (runs.most_at_once(), len(runs.started())) == (1, 4)
        delivery = runs.entries()[-1]["delivery"]
        assert (delivery["routing_key"], delivery["priority"]) == ("special", 6)
        assert "Has migrate been run?" in worker.log()

    @pytest.mark.parametrize(
        ("place", "warning"),
        [(nullcontext, "could not be sent, and stays"), (without_the_table, "waits here")],
        ids=["table", "broker"],
    )
    def test_a_broker_that_refuses_it_loses_nothing(
        self, runs, worker, park, broker, place, warning
    ):
        with place():
            runs.begin(tasks.queueing, "a")
            call = park(tasks.queueing, "a")
            broker.client.execute_command("ACL SETUSER default -lpush")
            try:
                if place is nullcontext:
                    runs.open("a")
                wait_until(lambda: warning in worker.log())
            finally:
                broker.client.execute_command("ACL SETUSER default +lpush")
            runs.open("a")
            assert (get(call), runs.events("a")) == ("a", 2 * ONCE)

    def test_a_wipe_loses_none_and_keeps_their_order(self, runs, park, lock_server):
        first = runs.begin(tasks.single, "a")
        calls = [park(tasks.single, key) for key in "bcde"]
        lock_server.client.flushall()
        assert [get(call) for call in calls] == list("bcde")
        assert runs.started() == ids([first, *calls])
        runs.open("a")
        with pytest.raises(LockLost):
            get(first)


class TestConcurrency:
    def test_each_key_has_its_limit_and_its_order(self, runs, park, no_sweep):
        running = [runs.begin(tasks.export, "red", report) for report in "12"]
        calls = [park(tasks.export, "red", report) for report in "345"]
        assert get(tasks.export.delay("blue")) == "blue"
        assert tasks.export.delay("red", "3").id == calls[0].id
        for result in [*running, *calls]:
            runs.shut(result.id)
        runs.open("red")
        for count, result in enumerate([*running, calls[0]], start=3):
            runs.open(result.id)
            runs.wait_for_start("red", count)
        assert runs.started("red") == ids([*running, *calls])
        for result in calls:
            runs.open(result.id)
        assert [get(call) for call in calls] == 3 * ["red"]
        assert runs.most_at_once("red") == 2

    def test_a_burst_never_exceeds_the_limit(self, runs, worker, no_sweep):
        runs.shut("red")
        calls = [tasks.export.delay("red", report) for report in range(20)]
        wait_until(lambda: waiting() == 18)
        runs.open("red")
        calls += [tasks.export.delay("red", report) for report in range(20, 40)]
        assert [get(call) for call in calls] == 40 * ["red"]
        assert sorted(runs.started()) == sorted(ids(calls))
        assert runs.most_at_once() <= 2
        assert sum(map(worker.messages, calls)) <= 3 * 40

    def test_a_group_shares_its_limit(self, runs, park, no_sweep):
        runs.begin(tasks.export, "red", 1)
        runs.begin(tasks.export, "red", 2)
        call = park(tasks.export_pdf, "red")
        assert get(tasks.export_pdf.delay("blue")) == "blue"
        runs.open("red")
        assert (get(call), runs.most_at_once("red")) == ("red", 2)

    @pytest.mark.parametrize("key", ["a", "bb"])
    def test_a_function_gives_the_limit(self, runs, park, no_sweep, key):
        for report in range(len(key)):
            runs.begin(tasks.by_plan, key, report)
        call = park(tasks.by_plan, key, "last")
        runs.open(key)
        assert (get(call), runs.most_at_once()) == (key, len(key))

    def test_a_function_that_returns_nonsense_fails_the_call(self, runs):
        with pytest.raises(ValueError, match=r"function of by_plan must return .* not 0"):
            get(tasks.by_plan.delay(""))
        wait_until(lambda: not held_locks())

    def test_a_call_that_waits_for_its_twin_takes_no_place(self, runs, park, no_sweep):
        runs.begin(tasks.two_queueing, "a")
        twin = park(tasks.two_queueing, "a")
        assert get(tasks.two_queueing.delay("b")) == "b"
        runs.open("a")
        assert (get(twin), runs.events("a")) == ("a", 2 * ONCE)

    def test_it_holds_for_send_task_and_direct_calls(self, runs, worker, no_sweep):
        runs.begin(tasks.single, "a")
        call = worker.has_put_back(app.send_task("single", ["b"]))
        with pytest.raises(LockBusy):
            tasks.single("c")
        runs.open("a")
        assert (get(call), runs.most_at_once()) == ("b", 1)

    def test_a_direct_call_makes_way_when_it_ends(self, runs, park, no_sweep):
        runs.shut("a")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(tasks.single, "a")
            thread.submit(connections.close_all)
            try:
                runs.wait_for_start("a")
                call = park(tasks.single, "b")
            finally:
                runs.open("a")
        assert (get(call), runs.most_at_once()) == ("b", 1)

    def test_a_terminated_run_makes_way_at_once(self, runs, park, no_sweep):
        first = runs.begin(tasks.single, "a")
        call = park(tasks.single, "b")
        first.revoke(terminate=True, signal=signal.SIGKILL)
        assert get(call) == "b"
        with pytest.raises(TaskRevokedError):
            get(first)


class TestCooldown:
    def test_twins_are_duplicates_of_a_run_that_succeeded(self, runs):
        first = tasks.cooling.delay("a")
        get(first)
        twin = tasks.cooling.delay("a")
        assert (twin.duplicate, twin.id, get(twin)) == (True, first.id, "a")
        assert [(held.cooldown, held.ttl) for held in held_locks()] == [(True, 600)]
        assert (get(tasks.cooling.delay("b")), runs.events("a")) == ("b", ONCE)

    def test_a_failure_starts_none(self, runs):
        for _ in range(2):
            with pytest.raises(ConnectionError):
                get(tasks.cooling_failure.delay("a"))
        assert runs.events("a") == 2 * ONCE

    def test_a_follow_up_waits_it_out(self, runs, park, no_sweep):
        runs.begin(tasks.cooling_follow_up, "a")
        follow_up = park(tasks.cooling_follow_up, "a")
        assert tasks.cooling_follow_up.delay("a").id == follow_up.id
        runs.open("a")
        get(follow_up)
        _, end, start, _ = runs.entries("a")
        assert start["time"] - end["time"] >= COOLDOWN


class TestOperations:
    def test_the_admin_counts_them_and_shows_calls_as_masked(self, runs, park, client, settings):
        settings.ROOT_URLCONF = "tests.operations.urls"
        client.force_login(User.objects.create_superuser("ann"))
        runs.begin(tasks.single, "card-1", argsrepr="(<first>)")
        calls = [park(tasks.single, f"card-{n}", argsrepr="(<later>)") for n in (2, 3)]
        page = Html(client.get(LIST))
        detail = Html(client.get(page.links("single(<first>)")[0]))
        for text, counts in ((page.text, 2), (detail.text, 1)):  # The list also has the total.
            assert (text.count("2 calls wait"), "card-" in text) == (counts, False)
            assert "single(<first>)" in text
        assert page.text.count("single(<later>)") == 2
        runs.open("card-1")
        get(calls[-1])

    @pytest.mark.parametrize("options", [[], ["--all"]])
    def test_a_dump_leaves_them_out(self, runs, park, capsys, options):
        runs.begin(tasks.long_queueing, "a")
        call = park(tasks.long_queueing, "a")
        call_command("dumpdata", "django_distlock", *options)
        assert "waitingcall" not in capsys.readouterr().out
        runs.open("a")
        get(call)

    def test_prune_deletes_only_what_started_long_ago(self, runs, park, no_sweep):
        runs.begin(tasks.long_queueing, "a")
        old, recent = (park(tasks.long_queueing, "a") for _ in range(2))
        runs.open("a")
        get(recent)
        runs.begin(tasks.long_queueing, "b")
        still_waiting = park(tasks.long_queueing, "b")
        WaitingCall.objects.filter(task_id=old.id).update(forget_after=time.time() - 1)
        assert manage("prune", "--older-than=0").endswith("Deleted 1 record of a started call.\n")
        kept = WaitingCall.objects.order_by("id")
        assert [(row.task_id, bool(row.body)) for row in kept] == [
            (recent.id, False),
            (still_waiting.id, True),
        ]
        runs.open("b")
        get(still_waiting)

    def test_prune_passes_over_a_database_without_the_table(self, settings):
        def allow_migrate(db, app_label, model_name=None, **hints):
            return model_name != "waitingcall"

        settings.DATABASE_ROUTERS = [SimpleNamespace(allow_migrate=allow_migrate)]
        with without_the_table():
            assert manage("prune") == "Deleted 0 fence rows.\n"

    def test_the_sweep_deletes_them_too(self, runs, park):
        runs.begin(tasks.queueing, "a")
        call = park(tasks.queueing, "a")
        runs.open("a")
        get(call)
        assert WaitingCall.objects.update(forget_after=time.time() - 1) == 1
        wait_until(lambda: not WaitingCall.objects.exists())
