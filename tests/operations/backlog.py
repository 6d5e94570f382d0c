"""Waiting calls for the operator's pages: real ones behind a worker's run, and bare rows."""

import time
from uuid import uuid4

import redis
from celery import Celery

from django_distlock.celery import UniqueTask
from django_distlock.models import WaitingCall
from tests.operations.helpers import Html
from tests.support.waiting import PATIENCE, wait_until
from tests.support.worker_groups import WorkerGroup

CALLS = "/admin/django_distlock/waitingcall/"
CANCEL = f"{CALLS}cancel/"
LINE = "task-limit:export:" + "0" * 32


def make_app(url, folder):
    # Redis's results would try to reconnect when they are collected, after it has stopped.
    app = Celery("reports", broker=url, backend=f"file://{folder}", set_as_current=False, fixups=[])
    app.conf.worker_prefetch_multiplier = 1

    # Under so long a lease, no call starts because one ran out.
    @app.task(base=UniqueTask, name="export", shared=False, concurrency=1, unique_lease=600)
    def export(team, report):
        with redis.Redis.from_url(url) as client:
            client.rpush("started", report)
            while not client.exists("open"):
                time.sleep(0.02)
        return report

    return app


class Backlog:
    """A prefork worker, whose runs are stuck until `finish()`."""

    def __init__(self, broker):
        self._client, self.app = broker.client, make_app(broker.url, broker.folder)
        self.export = self.app.tasks["export"]
        log = broker.folder / "worker.log"
        self.worker = WorkerGroup(make_app, broker.url, broker.folder, processes=3, log=log)

    def fill(self, count):
        """Report 0 runs, and the next `count` wait in their order."""
        self.worker.wait_ready()
        calls = [self.export.delay("red", 0)]
        wait_until(self.started)
        for report in range(1, count + 1):
            calls.append(self.export.delay("red", report))
            wait_until(lambda: WaitingCall.waiting().count() == len(calls) - 1)
        return calls

    def started(self):
        return list(map(int, self._client.lrange("started", 0, -1)))

    def finish(self, last):
        self._client.set("open", 1)
        last.get(timeout=PATIENCE, interval=0.05)


def row(call="", **fields):
    """As a worker stores it, but for the message."""
    task_id = fields.setdefault("task_id", str(uuid4()))
    usual = {"key": uuid4().hex, "task_name": "export", "identity": f"{task_id}:0:0", "limit": 1}
    usual |= {"line": LINE, "run": f"task:export:{uuid4().hex}", "since": time.time() - 90}
    return WaitingCall(call=call, **usual | fields)


def store(*rows):
    for each in rows:
        each.save()
    return rows


def form_of(response):
    fields = Html(response).find("input", type="hidden")
    return {field["name"]: field.attributes.get("value", "") for field in fields}


def still_waiting():
    return list(WaitingCall.waiting().order_by("id").values_list("call", flat=True))
