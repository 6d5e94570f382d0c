"""Workers of their own: other pools, databases and libraries, and workers that are killed."""

import os
import random
import signal
import time
from contextvars import copy_context

import pytest
from celery import Celery
from celery.exceptions import WorkerLostError

from django_distlock import held_locks
from django_distlock.celery import UniqueTask
from django_distlock.models import WaitingCall
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.workers import ONCE, get, ids, run_worker, wait_for_renewal, waiting


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_other_pools_without_a_result_backend(runs, broker, table, pool):
    sender = Celery(broker=broker.url, set_as_current=False, fixups=[])

    @sender.task(name="plain", base=UniqueTask, unique_on="key", shared=False)
    def plain(key):
        pass

    sender.conf.task_default_queue = pool
    runs.shut("a")
    first = plain.delay("a")
    assert (first.duplicate, plain.delay("a").duplicate) == (False, True)
    # gevent must patch before anything is imported.
    with run_worker(broker, pool, 4, pool, cold=pool == "gevent", result_backend=None):
        runs.wait_for_start("a")
        for number in range(3):
            plain.apply_async(["a"], task_id=f"{pool}-{number}")
        wait_until(lambda: waiting() == 3)
        wait_for_renewal(first)
        assert runs.events("a") == ["start"]
        runs.open("a")
        wait_until(lambda: len(runs.events("a")) == 8 and not held_locks())
    assert runs.events("a") == 4 * ["start", "end"]


def test_a_killed_workers_messages_stand_for_their_twins_for_one_lease(runs, broker, table):
    def send(key, **options):
        return tasks.plain.apply_async([key], queue="doomed", **options)

    with run_worker(broker, "doomed", 1, "threads", worker_prefetch_multiplier=4):
        runs.begin(tasks.plain, "busy", queue="doomed")
        held = [send("prefetched"), send("delayed", countdown=3600)]
        for call in held:
            wait_for_renewal(call)
        assert ids([send("prefetched"), send("delayed")]) == ids(held)
    assert all(claim.expires_in <= tasks.LEASE for claim in held_locks())
    wait_until(lambda: not held_locks())
    assert [send(key).duplicate for key in ("prefetched", "delayed")] == [False, False]
    broker.client.delete("doomed", "unacked", "unacked_index")


@pytest.mark.parametrize(
    ("database", "store", "pool"),
    [
        ("postgresql", "DATABASE", "prefork"),
        ("mariadb", "CACHE", "threads"),
        ("sqlite", "DATABASE", "threads"),
    ],
    indirect=["database"],
)
def test_a_backlog_outlives_its_worker(runs, broker, lock_server, database, settings, store, pool):
    settings.DISTLOCK = {store: "default"}
    with run_worker(broker, "backlog", 2, pool) as worker:
        first = runs.begin(tasks.single, "a", queue="backlog")
        calls = [
            worker.has_put_back(tasks.single.apply_async([key, "🔒"], queue="backlog"))
            for key in "bcdef"
        ]
        assert (waiting(), tasks.single.delay("b").id) == (5, calls[0].id)
    lock_server.client.flushall()
    # The head is sent and lost, as if the worker had taken it along.
    WaitingCall.objects.filter(task_id=calls[0].id).update(wakings=1, wake_after=time.time() + 1)
    with run_worker(broker, "backlog", 2, pool):
        assert [get(call) for call in calls] == list("bcdef")
    assert (runs.started(), waiting()) == (ids([first, *calls]), 0)


@pytest.mark.parametrize(
    ("database", "store"), [("sqlite", "CACHE"), ("mariadb", "DATABASE")], indirect=["database"]
)
def test_a_child_that_is_forked_during_the_first_message_works(
    runs, broker, database, settings, store
):
    """That message starts a thread in the main process, which has not used the store before."""
    settings.DISTLOCK = {store: "default"}
    with run_worker(broker, "forking", 1, cold=True, slow_imports=True):
        runs.kill(doomed := runs.begin(tasks.plain, "a", queue="forking"))
        with pytest.raises(WorkerLostError):
            get(doomed)
        assert get(tasks.plain.apply_async(["b"], queue="forking")) == "b"


def test_with_sentry(runs, broker, table):
    """It puts a header named "headers" in each message, which hides the others from a worker."""

    def send(task, key, **options):
        options["queue"] = "traced"
        relayed = tasks.relay.apply_async([task.name, [key]], options, queue="traced")
        return task.AsyncResult(get(relayed))

    with run_worker(broker, "traced", 2, sentry=True, task_default_queue="traced") as worker:
        runs.shut("a")
        send(tasks.eager_to_repeat, "a", task_id="first")
        wait_until(lambda: "] ignored" in worker.log())
        call = worker.has_put_back(send(tasks.eager_to_repeat, "a", task_id="another"))
        runs.open("a")
        get(call)
    assert runs.events("a") == 3 * ONCE
    traces = [run["headers"]["sentry-trace"].split("-")[0] for run in runs.entries("a", "start")]
    assert traces[0] == traces[1] != traces[2]
    assert [run["trace"].split("-")[0] for run in runs.entries("a", "start")] == traces


def test_each_scope_has_its_limit_and_its_backlog(runs, broker, lock_server, table, settings):
    def send(tenant, key):
        context = copy_context()
        context.run(tasks.tenant.set, tenant)
        options = {"queue": "scoped", "headers": {"tenant": tenant}}
        return context.run(tasks.single.apply_async, [key], **options)

    settings.DISTLOCK = {"SCOPE": "tests.tasks.app.current_tenant"}
    with run_worker(broker, "scoped", 3, "threads") as worker:
        runs.shut("a")
        for tenant in ("acme", "globex"):
            send(tenant, "a")
        runs.wait_for_start("a", 2)
        calls = {tenant: worker.has_put_back(send(tenant, "b")) for tenant in ("acme", "globex")}
        lock_server.client.flushall()  # So the sweep sends them, which has no tenant.
        assert [get(call) for call in calls.values()] == ["b", "b"]
    ran = {run["tenant"]: run["id"] for run in runs.entries("b")}
    assert ran == {tenant: call.id for tenant, call in calls.items()}


def send_many(broker_url, seed):
    tasks.app.conf.update(broker_url=broker_url)
    for position, number in enumerate(random.Random(seed).sample(range(20), 20)):
        for call in range(5):
            # A preassigned id is always published, so only the lease keeps those twins apart.
            task_id = f"{seed}-{number}-{call}" if call < 2 and position % 5 == 0 else None
            tasks.brief.apply_async([f"key-{number}"], task_id=task_id, queue="storm")
        time.sleep(0.1)


def running_children():
    tasks.brief.apply_async(["spare"], queue="storm")  # The senders may have finished.
    return {held.pid for held in held_locks() if not held.name.endswith(":queued")}


def test_400_calls_over_20_keys_while_children_are_killed(runs, broker, table, spawn):
    with run_worker(broker, "storm", 4):
        senders = [spawn(send_many, broker.url, seed) for seed in range(4)]
        choices, killed = random.Random(0), set()
        while len(killed) < 4:
            time.sleep(choices.uniform(0.1, 0.5))
            pid = choices.choice(wait_until(lambda: sorted(running_children() - killed)))
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        for sender in senders:
            sender.result(timeout=120)
        # The lease of a killed run can end before Celery gives its message back.
        wait_until(lambda: len({run["key"] for run in runs.entries(event="end")} - {"spare"}) == 20)
        wait_until(lambda: not held_locks() and not broker.client.llen("storm"), timeout=120)

    entries = runs.entries()
    last_line = {entry["pid"]: number for number, entry in enumerate(entries)}
    running = {}
    for number, entry in enumerate(entries):
        previous = running.pop(entry["key"], None)
        if entry["event"] == "start":
            assert previous is None or (previous in killed and last_line[previous] < number)
            running[entry["key"]] = entry["pid"]
        else:
            assert previous == entry["pid"]
