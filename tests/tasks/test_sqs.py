"""SQS as moto serves it on loopback, with a real worker."""

import os
import socket
import sys

import boto3
import pytest

from django_distlock import held_locks
from django_distlock.models import WaitingCall
from tests.support.servers import Server
from tests.support.waiting import wait_until
from tests.tasks.workers import ONCE, another_app, get, ids, waiting

pytestmark = [pytest.mark.usefixtures("worker", "table"), pytest.mark.xdist_group("sqs")]


class Moto(Server):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]

    def is_ready(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


@pytest.fixture(scope="module")
def options(broker):
    with Moto() as server:
        url, keys = f"127.0.0.1:{server.port}", {"access_key_id": "a", "secret_access_key": "b"}
        sqs = boto3.client(
            "sqs",
            "us-east-1",
            endpoint_url=f"http://{url}",
            **{f"aws_{name}": value for name, value in keys.items()},
        )
        queues = {
            "celery": {},
            "hasty": {"VisibilityTimeout": "1"},  # Celery is not told of it.
            "small": {"MaximumMessageSize": "20000"},
            "ordered.fifo": {"FifoQueue": "true"},
        }
        for name, attributes in queues.items():
            sqs.create_queue(QueueName=name, Attributes=attributes)
        transport = {"region": "us-east-1", "is_secure": False, "wait_time_seconds": 1}
        yield {
            "broker_url": f"sqs://a:b@{url}",
            "broker_transport_options": transport | {"polling_interval": 0.05},
            "result_backend": broker.url,
            "worker_enable_remote_control": False,
            "worker_prefetch_multiplier": 4,
        }


@pytest.fixture(scope="module")
def worker(shared_worker, options):
    with shared_worker("celery,hasty,small,ordered.fifo", **options) as worker:
        yield worker


@pytest.fixture(scope="module")
def tasks(options):
    module = another_app(**options)
    with module.app:
        yield module


def test_a_call_that_fits_only_when_compressed_is_woken(runs, worker, tasks):
    runs.begin(tasks.single, "a")
    call = worker.has_put_back(tasks.single.apply_async(["b", "x" * 1_800_000], compression="gzip"))
    runs.open("a")
    assert get(call) == "b"


def test_a_call_that_can_never_be_sent_fails_and_frees_its_line(runs, worker, tasks):
    first = runs.begin(tasks.single, "a")
    call = worker.has_put_back(tasks.single.apply_async(["b", os.urandom(20_000).hex()]))
    last = worker.has_put_back(tasks.single.delay("c"))
    row = WaitingCall.objects.filter(task_id=call.id)
    row.update(body=bytes(row.get().body).replace(b'"celery"', b'"small"'))
    runs.open("a")
    assert (get(last), call.state, waiting()) == ("c", "FAILURE", 0)
    assert runs.started() == ids([first, last])


def test_a_prefetched_call_that_is_delivered_again_runs_once(runs, worker, tasks):
    for key in "abc":  # They fill the pool.
        runs.begin(tasks.plain, key)
    call = tasks.queueing.apply_async(["d"], queue="hasty")
    wait_until(lambda: worker.messages(call) >= 2)
    for key in "abc":
        runs.open(key)
    get(call)
    worker.has_put_back(call)
    wait_until(lambda: not (waiting() or held_locks()))
    assert runs.events("d") == ONCE


def test_a_woken_call_keeps_its_group_and_is_not_taken_for_a_duplicate(runs, worker, tasks):
    runs.begin(tasks.single, "a")
    fifo = {"queue": "ordered.fifo", "MessageGroupId": "red", "MessageDeduplicationId": "b"}
    call = worker.has_put_back(tasks.single.apply_async(["b"], **fifo))
    runs.open("a")
    assert (get(call), runs.entries("b")[0]["properties"]["MessageGroupId"]) == ("b", "red")
