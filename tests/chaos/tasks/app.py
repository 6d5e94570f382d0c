"""The tasks, and the hooks by which workers report each step of a call and can be caught at it."""

import json
import os
import threading
import time

import redis
from celery import Celery, current_task, signals
from django.db.backends.signals import connection_created

from django_distlock.celery import UniqueTask
from django_distlock.models import WaitingCall
from django_distlock.signals import lock_acquired

LEASE = 1.0
WORK = 0.01

LIMITED = {"concurrency": 2, "concurrency_on": "team"}
KINDS = {
    "twins": {"on_duplicate": "queue", "unique_on": "team"},
    "limited": LIMITED,
    "limited twins": {"on_duplicate": "queue", **LIMITED},
}
TASKS = {
    f"{kind}{', acks_late' * acks_late}": options | {"acks_late": acks_late}
    for kind, options in KINDS.items()
    for acks_late in (False, True)
}


def trap(step, acks_late):
    return f"trap:{step}:{acks_late}"


def message_id(headers):
    return headers.get("distlock_ticket") or (
        "stand-in" if headers.get("distlock_stand_in") else "first"
    )


def transport_options(worker):
    """Each worker's unacknowledged messages are kept apart, so that only a dead one's return."""
    keys = ("unacked_key", "unacked_index_key", "unacked_mutex_key")
    return {key: f"{key}:{worker}" for key in keys}


def make_app(broker, worker=None):
    app = Celery(broker=broker, set_as_current=bool(worker), fixups=None if worker else [])
    app.conf.broker_transport_options = transport_options(worker)
    witness = Witness(broker, worker) if worker else None

    def work(team, report):
        witness.reach("started")
        time.sleep(WORK)
        witness.reach("ended")

    for name, options in TASKS.items():
        app.task(work, name=name, base=UniqueTask, shared=False, unique_lease=LEASE, **options)
    return app


class Witness:
    """It writes the journal to the broker's Redis, which no fault touches."""

    def __init__(self, broker, worker):
        self._client, self._worker = redis.Redis.from_url(broker), worker
        for signal, receiver in [
            (signals.task_received, self._on_receipt),
            (signals.task_prerun, self._before_delivery),
            (signals.task_postrun, self._after_delivery),
            (signals.before_task_publish, self._before_waking),
            (signals.after_task_publish, self._after_waking),
            (lock_acquired, self._on_lock),
            (connection_created, self._on_connection),
        ]:
            signal.connect(receiver)

    def reach(self, step, task=None, call=None, message=None):
        if task is None:
            request = current_task.request
            task, call, message = current_task.name, request.id, message_id(request)
        entry = {"step": step, "call": call, "message": message}
        entry |= {"worker": self._worker, "pid": os.getpid(), "time": time.monotonic()}
        with self._client.pipeline() as both:
            both.rpush("journal", json.dumps(entry))
            _, is_caught = both.delete(trap(step, TASKS[task]["acks_late"])).execute()
        if is_caught:
            self._client.rpush("caught", self._worker)
            threading.Event().wait()

    def _on_receipt(self, request, **kwargs):
        self.reach("received", request.name, request.id, message_id(request.request_dict))

    def _before_delivery(self, task, **kwargs):
        self.reach("came back" if task.request.get("distlock_ticket") else "came")

    def _after_delivery(self, state, **kwargs):
        self.reach("put aside" if state == "IGNORED" else "finished")

    def _before_waking(self, sender, headers, **kwargs):
        self.reach("waking", sender, headers["id"], message_id(headers))

    def _after_waking(self, sender, headers, **kwargs):
        self.reach("woken", sender, headers["id"], message_id(headers))

    def _on_lock(self, name, **kwargs):
        self.reach("leased" if name.startswith("task:") else "placed")

    def _on_connection(self, connection, **kwargs):
        connection.execute_wrappers = [self._on_query]

    def _on_query(self, execute, sql, *arguments):
        result = execute(sql, *arguments)
        if sql.startswith(f'INSERT INTO "{WaitingCall._meta.db_table}"'):
            self.reach("parked")
        return result
