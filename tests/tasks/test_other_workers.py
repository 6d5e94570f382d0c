"""Workers of their own: other pools, no result backend, and children killed at random."""

import os
import random
import signal
import time

import pytest
from celery import Celery

from django_distlock import held_locks
from django_distlock.celery import UniqueTask
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.conftest import run_worker


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_other_pools_without_a_result_backend(runs, broker, lock_server, worker_database, pool):
    sender = Celery(broker=broker.url, set_as_current=False, fixups=[])

    @sender.task(name="plain", base=UniqueTask, unique_on="key", shared=False)
    def plain(key):
        pass

    sender.conf.task_default_queue = pool
    runs.shut("a")
    assert [plain.delay("a").duplicate for _ in range(2)] == [False, True]
    arguments = (f"--pool={pool}", "--concurrency=4", f"--queues={pool}")
    with run_worker(broker, lock_server.caches(), worker_database, *arguments, backend=False):
        runs.wait_for_start("a")
        for number in range(3):
            plain.apply_async(["a"], task_id=f"{pool}-{number}")
        time.sleep(1.5 * tasks.LEASE)
        assert runs.events("a") == ["start"]
        runs.open("a")
        wait_until(lambda: len(runs.events("a")) == 8 and not held_locks())
    assert runs.events("a") == 4 * ["start", "end"]


def send_many(broker_url, seed):
    tasks.app.conf.update(broker_url=broker_url)
    for position, number in enumerate(random.Random(seed).sample(range(50), 50)):
        for call in range(5):
            # A preassigned id is always published, so only the lease keeps those twins apart.
            task_id = f"{seed}-{number}-{call}" if call < 2 and position % 5 == 0 else None
            tasks.brief.apply_async([f"key-{number}"], task_id=task_id, queue="storm")
        time.sleep(0.1)


def running_children():
    tasks.brief.apply_async(["spare"], queue="storm")  # The senders may have finished.
    return {held.pid for held in held_locks() if not held.name.endswith(":queued")}


def test_2000_calls_over_50_keys_while_children_are_killed(
    runs, broker, lock_server, worker_database, spawn
):
    arguments = ("--concurrency=4", "--queues=storm")
    with run_worker(broker, lock_server.caches(), worker_database, *arguments):
        senders = [spawn(send_many, broker.url, seed) for seed in range(8)]
        choices, killed = random.Random(0), set()
        while len(killed) < 6:
            time.sleep(choices.uniform(0.1, 0.5))
            pid = choices.choice(wait_until(lambda: sorted(running_children() - killed)))
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        for sender in senders:
            sender.result(timeout=120)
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
    assert len({entry["key"] for entry in entries if entry["event"] == "end"} - {"spare"}) == 50
