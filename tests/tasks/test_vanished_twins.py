"""A claim whose message is lost, or only slow. No worker takes from the queue "nowhere"."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from celery.signals import before_task_publish

from django_distlock import held_locks
from django_distlock._tasks import claims
from django_distlock.celery import DuplicateTask
from tests.support.waiting import wait_until
from tests.tasks import app as tasks
from tests.tasks.app import LEASE, app
from tests.tasks.workers import ONCE, get, unattended

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("twins")]


def outlast_a_lease():
    time.sleep(LEASE)


@pytest.fixture
def lose(broker):
    def send_and_purge(task, key, **options):
        result = task.apply_async([key], queue="nowhere", **options)
        assert broker.client.delete("nowhere")
        return result

    return send_and_purge


def test_after_a_purge_the_next_call_runs_and_answers_everyone(runs, lose):
    sorts = [tasks.plain, tasks.durable, tasks.until_started, tasks.single]
    firsts = [lose(task, task.name) for task in sorts]
    outlast_a_lease()
    for task, first in zip(sorts, firsts, strict=True):
        again = task.delay(task.name)
        assert (again.id, get(first), runs.events(task.name)) == (first.id, task.name, ONCE)


def test_a_caller_that_must_know_is_told_of_a_call_that_then_runs(runs, lose):
    first = lose(tasks.raising, "a")
    outlast_a_lease()
    with pytest.raises(DuplicateTask, match=first.id):
        tasks.raising.delay("a")
    assert get(first) == "a"


def test_a_stand_in_keeps_its_twins_time(runs, lose):
    due = time.time() + LEASE + 1
    first = lose(tasks.plain, "a", countdown=LEASE + 1)
    outlast_a_lease()
    tasks.plain.delay("a")
    get(first)
    assert runs.wait_for_start("a")["time"] >= due


@pytest.mark.parametrize("task", [tasks.plain, tasks.durable], ids=["early", "late"])
def test_a_slow_queue_gives_one_run_and_few_messages(runs, worker, broker, task):
    with unattended(app, "special"):
        first = task.apply_async(["a"], queue="special")
        outlast_a_lease()
        twins = {task.apply_async(["a"], queue="special").id for _ in range(20)}
        assert (twins, broker.client.llen("special")) == ({first.id}, 2)
    get(first)
    worker.has_put_back(first)
    wait_until(lambda: not held_locks())
    assert (runs.events("a"), first.state) == (ONCE, "SUCCESS")


def test_a_twin_with_callbacks_gets_no_stand_in(runs):
    with unattended(app, "special"):
        first = tasks.plain.apply_async(["a"], queue="special", link=tasks.plain.si("told"))
        outlast_a_lease()
        own = tasks.plain.delay("a")
        assert (own.duplicate, get(own)) == (False, "a")
    wait_until(lambda: runs.events("told") == ONCE)
    assert runs.started("a") == [own.id, first.id]


@pytest.mark.parametrize("options", [{}, {"link": tasks.collect.s()}], ids=["plain", "callbacks"])
def test_a_twin_in_the_table_needs_none(runs, worker, park, options):
    runs.begin(tasks.single, "a")
    call = park(tasks.single, "b", **options)
    wait_until(lambda: [h for h in held_locks(":queued") if h.ttl - h.expires_in > LEASE])
    assert tasks.single.delay("b").id == call.id
    runs.open("a")
    assert (get(call), worker.messages(call)) == ("b", 2)


def test_a_twin_that_has_ended_answers_nobody(runs, lose):
    first = lose(tasks.long_lease, "a")
    app.backend.mark_as_failure(first.id, KeyError("An old worker did not know the task."))
    again = tasks.long_lease.delay("a")
    assert (again.duplicate, get(again)) == (False, "a")


def test_a_worker_that_does_not_know_the_task_frees_its_claim(runs):
    newer = app.task(outlast_a_lease, name="newer", base=tasks.UniqueTask, shared=False)
    newer.apply_async(ignore_result=True)
    del app.tasks["newer"]
    wait_until(lambda: not held_locks())


@pytest.mark.parametrize("how", ["asyncio.run", "async_to_sync", "gathered", "in a thread"])
def test_a_run_may_send_itself_from_anywhere(runs, how):
    tasks.roaming.delay(how)
    wait_until(lambda: runs.events(how) == 2 * ONCE)


def test_a_slow_broker_does_not_cost_the_claim(runs, monkeypatch):
    monkeypatch.setattr(claims, "_SENDING_LIFE", LEASE)
    is_publishing = Event()

    def stall(**kwargs):
        if not is_publishing.is_set():
            is_publishing.set()
            time.sleep(2 * LEASE)

    runs.shut("a")
    before_task_publish.connect(stall)
    try:
        with ThreadPoolExecutor(1) as thread:
            first = thread.submit(lambda: tasks.plain.delay("a").id)
            is_publishing.wait()
            assert tasks.plain.delay("a").id == first.result()
    finally:
        before_task_publish.disconnect(stall)


@pytest.mark.parametrize(
    "options", [{"headers": {"periodic_task_name": "x"}}, {"periodic_task_name": "x"}]
)
def test_a_periodic_task_that_is_run_by_hand_skips_quietly(runs, options):
    """As django-celery-beat's admin sends it, in its newer and its older releases."""
    first = runs.begin(tasks.raising, "a")
    assert tasks.raising.apply_async(["a"], **options).id == first.id
