"""A real RabbitMQ with rpc:// results, and with quorum queues where Celery supports them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery.exceptions import TaskRevokedError
from django.db import transaction

from django_distlock import LockError
from tests.support.rabbitmq import RabbitMQServer
from tests.support.waiting import wait_until
from tests.tasks.workers import (
    ONCE,
    another_app,
    get,
    ids,
    unattended,
    without_the_table,
)

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("rabbitmq")]


@pytest.fixture(scope="module")
def options():
    with RabbitMQServer() as server:
        yield {
            "broker_url": server.url,
            "result_backend": "rpc://",
            "broker_transport_options": {"confirm_publish": True},
        }


@pytest.fixture(scope="module")
def worker(shared_worker, options):
    with shared_worker(**options) as worker:
        yield worker


@pytest.fixture(scope="module")
def tasks(options):
    module = another_app(**options)
    with module.app:
        yield module


def queue_of(run):
    """A delayed message has its delay at the start of its routing key."""
    return run["delivery"]["routing_key"].rpartition(".")[2]


def test_waiting_calls_run_in_order_from_their_own_queues(runs, worker, tasks):
    task = tasks.long_queueing
    first = runs.begin(task, "a")
    spellings = [{}, {"queue": "special", "priority": 6}, {"queue": "special", "countdown": 1.5}]
    calls = [worker.has_put_back(task.apply_async(["a"], **each)) for each in spellings]
    runs.open("a")
    assert [get(call) for call in calls] == 3 * ["a"]
    assert (runs.started("a"), runs.events("a")) == (ids([first, *calls]), 4 * ONCE)
    starts = runs.entries("a", "start")[1:]
    assert [queue_of(run) for run in starts] == ["celery", "special", "special"]
    assert starts[1]["delivery"]["priority"] == 6
    assert [worker.messages(call) for call in calls] == [2, 2, 2]


@pytest.mark.parametrize(
    "route",
    [{"queue": "special"}, {"exchange": "amq.direct", "routing_key": "special"}],
    ids=["by name", "by an exchange that Celery does not know"],
)
def test_without_the_table_a_twin_is_deferred_in_its_own_queue(runs, worker, tasks, route):
    with tasks.app.connection() as connection:
        connection.default_channel.queue_bind("special", "amq.direct", "special")
    with without_the_table():
        runs.begin(tasks.queueing, "a")
        call = worker.has_put_back(tasks.queueing.apply_async(["a"], **route), times=2)
        runs.open("a")
        # In Celery 5.6.3 a get() that idles for a second reconnects, and can miss an rpc:// reply.
        wait_until(lambda: f"[{call.id}] succeeded" in worker.log())
        assert (get(call), runs.events("a")) == ("a", 2 * ONCE)
    assert queue_of(runs.entries("a")[-1]) == "special"
    assert "waits here" not in worker.log()


def test_an_expired_call_is_reported_and_makes_way(runs, worker, tasks):
    first = runs.begin(tasks.long_queueing, "a")
    expired = tasks.long_queueing.apply_async(["a"], expires=2, queue="special")
    worker.has_put_back(expired)
    last = worker.has_put_back(tasks.long_queueing.delay("a"))
    with unattended(tasks.app, "special"):  # RabbitMQ would drop a stale message as it lay there.
        time.sleep(2)
        runs.open("a")
        get(first)
        time.sleep(0.2)
    get(last)
    with pytest.raises(TaskRevokedError):
        get(expired)
    assert runs.started("a") == ids([first, last])


def test_a_call_straight_after_a_revocation_runs(runs, tasks):
    for key in "0123456789":
        tasks.plain.apply_async([key], countdown=3600).revoke()
        result = tasks.plain.delay(key)
        assert (result.duplicate, get(result)) == (False, key)


def test_with_rpc_a_duplicate_gets_the_result_or_an_error_at_once(runs, tasks):
    first = runs.begin(tasks.plain, "a")
    twin = tasks.plain.delay("a")
    with ThreadPoolExecutor(1) as thread, pytest.raises(LockError, match="rpc:// gives a result"):
        thread.submit(lambda: get(tasks.plain.delay("a"))).result()
    runs.open("a")
    assert (twin.duplicate, get(first), get(twin)) == (True, "a", "a")


def test_after_a_purge_a_stand_in_answers_the_first_caller(runs, worker, tasks):
    with unattended(tasks.app, "special"), tasks.app.connection() as connection:
        first = tasks.plain.apply_async(["a"], queue="special")
        assert connection.default_channel.queue_purge("special") == 1
    time.sleep(tasks.LEASE)
    assert tasks.plain.delay("a").id == first.id
    wait_until(lambda: f"[{first.id}] succeeded" in worker.log())
    assert get(first) == "a"


def test_pacing_and_sending_on_commit(runs, tasks):
    with transaction.atomic():
        tasks.plain.apply_async_on_commit(["on commit"], queue="special", countdown=1)
    tasks.debounced.delay("burst", "last")
    for key in "abcd":
        tasks.paced.delay(key)
    wait_until(lambda: all(runs.events(key) == ONCE for key in [*"abcd", "burst", "on commit"]))
    assert queue_of(runs.entries("on commit")[0]) == "special"
