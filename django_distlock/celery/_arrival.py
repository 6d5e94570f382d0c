"""Decides whether a call that a worker has received runs now, waits, or is needless."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from hashlib import sha256
from typing import Any

from django_distlock._lock import holders_of
from django_distlock._support.text import encode
from django_distlock._tasks.claims import restore_claim
from django_distlock._tasks.runs import Run, TaskLock, start_run
from django_distlock._tasks.store import tolerating_outage
from django_distlock.celery import _backlog, _copies, _headers
from django_distlock.celery._backlog import NoBacklog
from django_distlock.celery._revocations import is_revoked
from django_distlock.celery._sender import claim_life
from django_distlock.celery._sweep import waker_for
from django_distlock.celery._waker import flag, is_flagged

# Ends a ticket that has been shown, where even a second delivery of that copy must not run.
_USED = "!"


class Verdict(Enum):
    """Why a message does not run now. But for ``LATER``, the worker lets go of it."""

    PARKED = "waits for its turn"
    COPY = "has run already or waits, so this copy is dropped"
    TWIN = "is skipped, as a twin is running"
    REVOKED = "was revoked while it waited"
    LATER = "must be sent again, as nothing else has it for sure"


class Arrival:
    """The message that ``task.request`` stands for."""

    def __init__(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._task = task
        self._context = context = task.request
        self._policy = policy = task._rules.policy
        self._own_headers = headers = _headers_of(task, context, args, kwargs)
        digest, self.sent = headers[_headers.KEY], headers[_headers.SENT]
        self.message = message = _headers.message_of(task, context, digest, self.sent)
        self.waker = waker_for(task.app, policy.lease, policy.queue_ttl)
        self._claim_life = claim_life(task, {"expires": context.expires})

        self._details = details = {"task_id": context.id, "call": _headers.call_of(context)}
        self.locks = [TaskLock(policy, message.name, details, cooldown=policy.cooldown)]
        if limit := task._rules.limit:
            self.locks.insert(0, limit.lock(headers[_headers.LIMIT], args, kwargs, details))
        self._line = self.locks[0].name

        # Of its row, if it has one or gets one.
        self.key = sha256(encode(f"{message.name} {message.identity} {self.sent}")).hexdigest()
        key, ticket = _headers.ticket_of(context)
        self.ticket = ticket if key == self.key else ""  # Empty unless it has been woken.
        self.deferrals = _headers.read(context, _headers.DEFERRALS) or 0
        # An earlier delivery may have been parked.
        self.is_repeat = bool(self.deferrals or (context.delivery_info or {}).get("redelivered"))

    def admit(self) -> Run | Verdict:
        """After a ``LockUnavailable``, ``LockLost`` or ``NoBacklog``, go on as for ``LATER``."""
        if self.ticket:
            if is_revoked(self._context.id):
                return Verdict.REVOKED if self._take_row() else Verdict.COPY
        else:
            # If the table is silent and has it after all, the marker stops the second run.
            with suppress(NoBacklog):
                if self.is_repeat and _backlog.knows(self.key):
                    self._restore_claim()
                    return Verdict.COPY
            if self._has_calls_ahead():
                return self._wait()
        # The row goes last, so that a worker's death before that leaves the call waiting.
        run = start_run(self.message, self.locks, self._claim_life, self._take_row)
        if isinstance(run, Run):
            return run
        if run == "busy":
            return self._wait()
        return self._drop_copy() if run == "finished" else Verdict.LATER

    def options(self) -> dict[str, Any]:
        """Those that would send it again as it is."""
        return _copies.options_of(self._task, self._context, self._own_headers)

    def _has_calls_ahead(self) -> bool:
        with suppress(NoBacklog):
            return is_flagged(self._line) and bool(_backlog.first_in(self._line, 1))
        return False

    def _take_row(self) -> bool:
        """End the wait, if it has waited. False if another copy has done so."""
        if not (shown := self.ticket):
            return True
        if not (self._task.acks_late or shown.endswith(_USED)):
            self.ticket += _USED  # First, as the write may be stored and yet fail.
        is_taken = _backlog.take(self.key, shown, self.ticket, self.waker.memory)
        return is_taken or self._outlives_row()

    def _outlives_row(self) -> bool:
        """A row goes some time after its call starts. Only an interrupted run is due then."""
        return self._task.acks_late and self.is_repeat and not _backlog.knows(self.key)

    def _drop_copy(self) -> Verdict:
        self._take_row()
        return Verdict.COPY

    def _wait(self) -> Verdict:
        message, task_id = self.message, self._context.id
        if message.has_run():
            return self._drop_copy()
        is_dispensable = self._policy.run_stands_for_twins and _is_bare(self._context)
        if is_dispensable and any(twin.task_id != task_id for twin in holders_of([message.name])):
            return Verdict.TWIN
        limit = self.locks[0].limit if self._line != message.name else 0
        fields = _copies.as_row(self._task, self._context, self.options())
        fields |= {"line": self._line, "run": message.name, "limit": limit}
        if not self.ticket or self._outlives_row():
            _backlog.park(self.key, task_id=task_id, identity=message.identity, **fields)
        elif not _backlog.park_again(self.key, self.ticket, **fields):
            return Verdict.COPY
        with tolerating_outage(message.name):
            flag({self._line, message.name})
        self._restore_claim()
        return Verdict.PARKED

    def _restore_claim(self) -> None:
        if self._policy.takes_claims:
            restore_claim(self._policy, self.message, self._details, self._claim_life)


def _headers_of(task: Any, context: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """The sender's where it gave them, since it knew the tenant. ``send_task`` gives none."""
    headers = {
        _headers.KEY: _headers.read(context, _headers.KEY) or task._digest(args, kwargs),
        _headers.SENT: _headers.read(context, _headers.SENT) or "",
    }
    if not (headers[_headers.SENT] or task.acks_late):
        # Each copy of it has the same ETA, and one that has none is acknowledged at once.
        moment = datetime.fromisoformat(context.eta).timestamp() if context.eta else time.time()
        headers[_headers.SENT] = repr(moment)
    if limit := task._rules.limit:
        digest = _headers.read(context, _headers.LIMIT)
        headers[_headers.LIMIT] = digest or limit.digest(args, kwargs)
    return headers


def _is_bare(context: Any) -> bool:
    """Sent by ``send_task``, with nothing that waits for it."""
    canvas = (context.callbacks, context.errbacks, context.chain, context.chord, context.group)
    return not (_headers.read(context, _headers.KEY) or any(canvas))
