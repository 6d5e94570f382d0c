"""Processes of both versions at once, as in a rolling deploy."""

import datetime
import json
from decimal import Decimal

import pytest
from celery import Celery

from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("deploy")

KINDS = [{}, {"shared": True}, {"limit": 2}]
NAME = "café {1}: a name"


@pytest.fixture(scope="module")
def running(deploy):
    with deploy("postgresql") as both:
        both.old.migrate()
        both.new.migrate()
        yield both


@pytest.fixture
def both(running):
    running.locks.client.flushall()
    running.broker.client.flushall()
    return running


@pytest.fixture(params=[("old", "new"), ("new", "old")], ids=" then ".join)
def order(request):
    return request.param


@pytest.fixture
def pair(both, order):
    return [getattr(both, name) for name in order]


def test_each_kind_of_lock_excludes_the_other_version(pair):
    first, second = pair
    for options, joins in zip(KINDS, [False, True, True], strict=True):
        token = first.enter(NAME, **options)
        assert not second.is_free(NAME)
        assert second.is_free(NAME, **options) == joins
        assert second.holders() == first.holders()
        assert [held["token"] for held in second.holders()] == [token]
        first.leave()
        assert second.is_free(NAME)


def test_a_release_hands_over_to_the_other_version(pair):
    first, second = pair
    token = first.enter(NAME)
    second.begin("enter", NAME, wait=None)
    wait_until(lambda: first.waiters(NAME) == [1])
    first.leave()
    assert not first.is_free(NAME)
    assert second.result() > token
    second.leave()


def test_a_handle_is_resumed_by_the_other_version(pair):
    first, second = pair
    for options in KINDS:
        tokens, handle = first.detach(NAME, "second", max_hold=900, **options)
        assert not second.is_free(NAME)
        assert second.resume(json.loads(json.dumps(handle))) == tokens
        assert first.holders() == []


def test_the_other_version_can_force_a_release(pair):
    first, second = pair
    first.detach(NAME)
    assert second.evict(NAME)
    assert first.is_free(NAME)


@pytest.mark.parametrize("atomic", [False, True])
def test_a_counter_loses_no_update(both, atomic):
    before = both.new.total()
    for process in (both.old, both.new):
        process.begin("add", times=20, threads=2, atomic=atomic)
    for process in (both.old, both.new):
        process.result()
    assert both.new.total() == before + 80


def test_the_fence_stops_a_stale_holder_of_the_other_version(both, pair):
    """Redis is put back as it was, so only the database can know of the second holder."""
    stale, successor = pair
    stale.add(atomic=True)
    before, client = stale.total(), both.locks.client
    stale.enter_and_read()
    client.swapdb(0, 1)
    successor.add(times=2, atomic=True)
    client.swapdb(0, 1)
    assert not stale.write_and_leave()
    assert successor.total() == before + 2


def journal(both, key):
    return both.broker.client.lrange(f"journal:{key}", 0, -1)


def test_a_queued_call_is_known_to_the_other_version_and_run_by_it(both, order, pair):
    first, second = pair
    details = {"é": (1, 2.5, None), "on": datetime.date(2030, 1, 2), "sum": Decimal("1.10")}
    both.broker.client.set("gate:a", 1)
    task_id = first.send("merging", "a", details)
    assert second.send("merging", "a", details) == task_id
    assert [held["task_id"] for held in second.holders()] == [task_id]

    with both.worker(order[1]):
        wait_until(lambda: journal(both, "a"))
        assert first.send("merging", "a", details) == task_id
        both.broker.client.delete("gate:a")
        assert first.outcome(task_id) == order[1]
        wait_until(lambda: first.holders() == [])
    assert journal(both, "a") == [f"start {order[1]}", f"end {order[1]}"]


def test_twins_never_overlap_on_workers_of_both_versions(both):
    with both.worker("old"), both.worker("new"):
        calls = [
            (sender.send("queueing", "b", queue=queue), queue)
            for sender in [both.old, both.new] * 3
            for queue in ("old", "new")
        ]
        assert [(task_id, both.new.outcome(task_id)) for task_id, _ in calls] == calls
    assert [entry.split()[0] for entry in journal(both, "b")] == ["start", "end"] * 12


def test_an_old_worker_passes_a_waiting_call_on_and_each_runs_once(both):
    """It cannot ask the table which copy is to run."""

    def puts_back(worker, task_id):
        log = both.broker.folder / f"{worker}.log"
        wait_until(lambda: f"[{task_id}] ignored" in log.read_text())
        return task_id

    both.broker.client.set("gate:c", 1)
    with Celery(broker=both.broker.url, set_as_current=False, fixups=[]) as app, both.worker("new"):
        both.new.send("queueing", "c")
        wait_until(lambda: journal(both, "c"))
        calls = [puts_back("new", each.send("queueing", "c")) for each in [both.old, both.new] * 2]
        app.control.cancel_consumer("celery", reply=True, limit=1, timeout=30)
        with both.worker("old"):
            both.broker.client.delete("gate:c")
            puts_back("old", calls[0])
            app.control.add_consumer("celery")
            assert [both.new.outcome(task_id) for task_id in calls] == 4 * ["new"]
    assert journal(both, "c") == ["start new", "end new"] * 5
