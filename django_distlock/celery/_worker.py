"""What a worker does around its unique tasks, on Celery's signals."""

import os
import signal
import socket
import sys
from typing import Any
from weakref import ref

from celery import current_app, signals
from celery.concurrency.prefork import TaskPool as PreforkPool
from celery.worker.state import revoked
from kombu.serialization import registry  # type: ignore[attr-defined]

from django_distlock._conf import get_config
from django_distlock._lock import evict, holders_of
from django_distlock._patches.celery import after_revoke_in_worker
from django_distlock._support.runtime import runtime
from django_distlock._tasks.claims import keep_claim
from django_distlock._tasks.store import import_the_store, tolerating_outage
from django_distlock.celery import _backlog, _cancelling, _headers
from django_distlock.celery._connections import KeptConnections
from django_distlock.celery._revocations import still_in_the_table
from django_distlock.celery._sender import claim_life
from django_distlock.celery._sweep import Sweep, waker_for
from django_distlock.celery._waker import OUT_OF_TURN
from django_distlock.celery.task import UniqueTaskMixin


@signals.worker_init.connect
def _import_the_store(sender: Any, **kwargs: object) -> None:
    """Before the pool starts, since a child forked during the import would get half of it."""
    if _unique_tasks(sender.app):
        import_the_store()
        runtime().part(KeptConnections).is_on = True  # Children must not inherit Django's pool.
        after_revoke_in_worker(_revoke_waiting_calls)


@signals.worker_process_init.connect
def _sweep_in_child(**kwargs: object) -> None:
    _start_sweeping(current_app._get_current_object())  # type: ignore[attr-defined]


@signals.worker_ready.connect
def _sweep_in_main_process(sender: Any, **kwargs: object) -> None:
    # A process that forks must have no thread in the middle of a query.
    if not isinstance(sender.pool, PreforkPool):
        _start_sweeping(sender.app)


@signals.task_received.connect
def _on_receipt(request: Any, **kwargs: object) -> None:
    task, fields = request.task, request.request_dict
    if not isinstance(task, UniqueTaskMixin):
        return
    _headers.unnest(fields)
    if request.content_type not in (None, registry.name_to_type.get(task.serializer)):
        # The pool is not told, and needs it to send the message again.
        fields.setdefault(_headers.SERIALIZER, registry.type_to_name.get(request.content_type))

    policy, digest = task._rules.policy, _headers.read(fields, _headers.KEY)
    if digest and policy.takes_claims and not _headers.read(fields, _headers.TICKET):
        weak = ref(request)  # Celery just forgets its requests when it loses the broker.

        def is_held() -> bool:
            return bool((held := weak()) and not held.acknowledged and held.id not in revoked)

        details = {"task_id": request.id, "call": _headers.call_of(fields)}
        life = claim_life(task, {"eta": request.eta, "expires": request.expires})
        keep_claim(policy, _headers.message_of(task.name, fields, digest), details, life, is_held)


@signals.task_postrun.connect
def _after_run(task: Any, state: str | None, **kwargs: object) -> None:
    context = task.request
    delivery = context.get("distlock_finishing")
    if delivery and sys.exception() is None:
        delivery.mark_finished()
    elif isinstance(task, UniqueTaskMixin) and not context.get("distlock_settled"):
        # It failed before its start. With no state the process is exiting, and a call waits on.
        if not context.is_eager:
            _drop_claim(task.name, context)
        if state and not context.is_eager:
            _end_wait(task.app, context)


@signals.task_revoked.connect
def _on_revocation(sender: Any, request: Any, signum: object = None, **kwargs: object) -> None:
    if isinstance(sender, UniqueTaskMixin):
        _drop_claim(sender.name, request)
        _end_wait(sender.app, request)
        if signum == signal.SIGKILL:
            _free_killed_run(sender, request)
        _backlog.disconnect()


@signals.task_unknown.connect
def _on_unknown_task(sender: Any, message: Any, name: str, **kwargs: object) -> None:
    """Celery has failed it. Sending it again and again would hold up its group."""
    _drop_claim(name, message.headers or {})
    _, ticket = _headers.ticket_of(message.headers or {})
    if ticket and not ticket.startswith(OUT_OF_TURN):  # Or it can wait for a newer worker.
        _end_wait(sender.app, message.headers)
        _backlog.disconnect()


def _revoke_waiting_calls(app: Any, task_ids: list[str]) -> None:
    if task_ids := still_in_the_table(task_ids):
        _cancelling.revoke(app, task_ids)
        _backlog.disconnect()


def _unique_tasks(app: Any) -> list[UniqueTaskMixin]:
    return [task for task in app.tasks.values() if isinstance(task, UniqueTaskMixin)]


def _start_sweeping(app: Any) -> None:
    if tasks := _unique_tasks(app):
        sweep, lease = runtime().part(Sweep), min(task._rules.policy.lease for task in tasks)
        sweep.begin(app, lease, [task.name for task in tasks])
        signals.worker_shutdown.connect(sweep.end)


def _drop_claim(task_name: str, context: Any) -> None:
    if digest := _headers.read(context, _headers.KEY):
        message = _headers.message_of(task_name, context, digest)
        with tolerating_outage(message.name):
            message.drop_claim()


def _end_wait(app: Any, request: Any) -> None:
    key, ticket = _headers.ticket_of(request)
    if ticket:
        waker_for(app, get_config().ttl).discard(key, ticket)


def _free_killed_run(task: Any, context: Any) -> None:
    """Only SIGKILL proves that a run has stopped, and only in a process other than this one."""
    policy, limit, *_ = task._rules
    names = []
    if limit and (digest := _headers.read(context, _headers.LIMIT)):
        names.append(limit.name(digest))
    if digest := _headers.read(context, _headers.KEY):
        names.append(_headers.message_of(task.name, context, digest).name)
    for name in reversed(names):
        with tolerating_outage(name):
            for held in holders_of([name]):
                in_a_child = held.host == socket.gethostname() and held.pid != os.getpid()
                if held.task_id == context.id and in_a_child and not held.cooldown:
                    evict(name, held.token)
    if names:
        waker_for(task.app, policy.lease, policy.queue_ttl).wake(names[0])
