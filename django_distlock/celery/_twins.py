"""Which twin a caller can rely on.

A claim only says that a message was sent. If no worker has had that message for a lease, it may
be lost, or only be in a long queue. So the caller sends a *stand-in*: its own arguments, under the
twin's id and time of sending. Whichever starts first leaves the marker that stops the other.
"""

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from billiard import current_process
from celery import states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend

from django_distlock._tasks.claims import Sender
from django_distlock._tasks.messages import Twin
from django_distlock.celery import _backlog, _headers
from django_distlock.celery._revocations import is_revoked

# Someone waits for a message that has any of these, so nothing else can stand for it.
AWAITED_BY = ("link", "link_error", "chain", "chord", "group_id")

# Sends the caller's message, with these headers and options in place of its own.
Resend = Callable[..., object]


def resending(task: Any, options: dict[str, Any], eta_in: float, expires_in: float) -> str:
    """What a claim must say for its message to get a stand-in. Empty if it must get none."""
    if any(map(options.get, AWAITED_BY)):
        return ""
    now, kept = time.time(), ("retries", "replaced_task_nesting")
    same = {name: options.get(name) or 0 for name in kept} | {
        "reply_to": options.get("reply_to") or task.app.thread_oid,
        "ignore_result": options.get("ignore_result", task.ignore_result),
    }
    return json.dumps([0, options["headers"][_headers.SENT], now + eta_in, now + expires_in, same])


def find_twin(
    task: Any, sender: Sender, resend: Resend, *, is_run_enough: bool = True
) -> Twin | None:
    """Return a twin whose call will run or has started, or else take the claim."""
    lease = task._rules.policy.lease
    is_in_table = cache(partial(_is_in_table, sender.name))

    def is_void(twin: Twin) -> bool:
        if _has_ended(task, twin) or _is_this_run(twin):
            return True
        is_doubtful = not twin.holder._resending and twin.is_overdue(lease)
        return is_doubtful and not is_in_table(twin.task_id)

    if not (twin := sender.find_twin(is_void, is_run_enough=is_run_enough)):
        return None
    count, *terms = json.loads(twin.holder._resending or "[0]")
    if twin.is_overdue(_backlog.patience(lease, count)):
        if not is_in_table(twin.task_id):
            _send_stand_in(resend, twin.task_id, *terms)
        # Only now, so that a sender who fails or dies above leaves the twin overdue.
        sender.vouch_for(twin, resending=json.dumps([count + 1, *terms]) if terms else "")
    return twin


def _send_stand_in(
    resend: Resend, task_id: str, sent: str, eta: float, expires: float, same: dict[str, Any]
) -> None:
    moment = datetime.fromtimestamp(eta, UTC) if eta > time.time() else None
    # Celery would store an expired stand-in's state over its twin's result.
    headers = {_headers.SENT: sent, _headers.STAND_IN: repr(expires)}
    resend(headers, task_id=task_id, eta=moment, countdown=None, expires=None, **same)


def _has_ended(task: Any, twin: Twin) -> bool:
    if twin.state == "cooling":
        return False
    if is_revoked(twin.task_id):
        return True
    if isinstance(task.backend, (DisabledBackend, RPCBackend)):
        return False
    return task.backend.get_state(twin.task_id) in states.READY_STATES


def _is_this_run(twin: Twin) -> bool:
    """A pool's child has one run at a time, so a thread that it starts is part of that run."""
    is_here = (twin.holder.pid, twin.holder.host) == (os.getpid(), socket.gethostname())
    return twin.state == "running" and is_here and hasattr(current_process(), "index")


def _is_in_table(run: str, task_id: str) -> bool:
    with suppress(_backlog.NoBacklog):
        return _backlog.off_the_loop(partial(_backlog.is_waiting, run, task_id))
    return False
