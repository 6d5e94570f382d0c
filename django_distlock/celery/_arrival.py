"""Decides whether a call that a worker has received runs now, waits, or is needless."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from math import inf
from typing import Any

from django_distlock._lock import holders_of
from django_distlock._tasks.claims import claimant, restore_claim
from django_distlock._tasks.paces import Turn
from django_distlock._tasks.runs import Run, TaskLock, start_run
from django_distlock._tasks.store import tolerating_outage
from django_distlock.celery import _backlog, _bursts, _copies, _headers, _outbox
from django_distlock.celery._backlog import NoBacklog
from django_distlock.celery._cancelling import revoke
from django_distlock.celery._copies import Call
from django_distlock.celery._revocations import is_revoked
from django_distlock.celery._sender import claim_life
from django_distlock.celery._sweep import waker_for
from django_distlock.celery._waker import OUT_OF_TURN, flag, is_flagged
from django_distlock.exceptions import LockBusy

# Ends a ticket that has been shown, where even a second delivery of that copy must not run.
_USED = "!"

_MOST_ON_THEIR_WAY = 100  # Of the calls that wait for a rate.


class Verdict(Enum):
    """Why a message does not run now. But for ``LATER``, the worker lets go of it."""

    PARKED = "waits for its turn"
    COPY = "has run already or waits, so this copy is dropped"
    TWIN = "is skipped, as a twin is running"
    REVOKED = "was revoked while it waited"
    BURST = "will run when its burst ends"
    LATER = "must be sent again, as nothing else has it for sure"


class Arrival:
    """The message that ``task.request`` stands for."""

    def __init__(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._task = task
        self._context = context = task.request
        self._policy = policy = task._rules.policy
        self._own_headers = headers = _headers_of(task, context, args, kwargs)
        digest, self.sent = headers[_headers.KEY], headers[_headers.SENT]
        self.message = message = _headers.message_of(task.name, context, digest, self.sent)
        self.waker = waker_for(task.app, policy.lease, policy.queue_ttl)
        self._claim_life = claim_life(task, {"expires": context.expires})

        self._details = details = {"task_id": context.id, "call": _headers.call_of(context)}
        self.locks = [TaskLock(policy, message.name, details, cooldown=policy.cooldown)]
        if limit := task._rules.limit:
            self.locks.insert(0, limit.lock(headers[_headers.LIMIT], args, kwargs, details))
        self._line = self.locks[0].name
        self._width = self.locks[0].limit if limit else 0  # How many of its line may go at once.

        self.key = _headers.row_key(message, self.sent)  # Of its row, if it has one or gets one.
        self._pace = self.turn = None
        if rate := task._rules.rate:
            self._pace = pace = rate.pace(headers[_headers.RATE])
            self.turn = Turn(pace, task.name, self.key)
            if not limit:
                self._line, self._width = pace.name, min(pace.rate.entries, _MOST_ON_THEIR_WAY)

        key, ticket = _headers.ticket_of(context)
        self.ticket = ticket if key == self.key else ""  # Empty unless it has been woken.
        self.deferrals = _headers.read(context, _headers.DEFERRALS) or 0
        self._stands_in_until = _headers.read(context, _headers.STAND_IN)
        is_redelivered = (context.delivery_info or {}).get("redelivered")
        # An earlier delivery may have been parked.
        self.is_repeat = bool(self.deferrals or is_redelivered or self._stands_in_until)

    def admit(self) -> Run | Verdict:
        """After a ``LockUnavailable``, ``LockLost`` or ``NoBacklog``, go on as for ``LATER``."""
        if _headers.read(self._context, _headers.BURST):
            self.waker.wake(_bursts.line_of(self.message.name))
            return Verdict.BURST
        if float(self._stands_in_until or inf) < time.time():
            return Verdict.COPY
        if self.ticket:
            if is_revoked(self._context.id):
                return Verdict.REVOKED if self._take_row() else Verdict.COPY
        else:
            # If the table is silent and has it after all, the marker stops the second run.
            with suppress(NoBacklog):
                if self.is_repeat and _backlog.knows(self.key):
                    return self._leave_it_to_the_row(
                        _backlog.is_waiting(self.message.name, self._context.id)
                    )
        if (self.ticket or OUT_OF_TURN).startswith(OUT_OF_TURN) and self._has_calls_ahead():
            return self._wait()
        run = start_run(self.message, self.locks, self._claim_life, self._is_due)
        if isinstance(run, Run):
            return run
        if run == "busy":
            return self._wait()
        return self._drop_copy() if run == "finished" else Verdict.LATER

    def make_way(self) -> None:
        self.waker.make_way(
            self._line,
            self.message.name,
            has_waited=bool(self.ticket),
            has_other_lines=bool(self._task._rules.debounce),
        )

    def call(self) -> Call:
        """What would send it again as it is."""
        return _copies.call_from(self._task, self._context, self._own_headers)

    def _has_calls_ahead(self) -> bool:
        with suppress(NoBacklog):
            return is_flagged(self._line) and bool(_backlog.first_in(self._line, 1))
        return False

    def _is_due(self) -> bool:
        """The row goes last, so that a worker's death before that leaves the call waiting."""
        if self.turn:
            try:
                self.turn.take(wait=0)
            except LockBusy:
                if self._policy.takes_claims:
                    holder = claimant(self._task.name, **self._details)
                    self.message.claim_again(holder, self._claim_life)
                raise
        answers_twins = self._policy.takes_claims and is_flagged(self.message.name)
        if (is_taken := self._take_row()) and answers_twins:
            _outbox.answer_twins(self.message.name, self.waker.memory)
        return is_taken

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
        try:
            fields = _copies.as_row(self._task, self.call())
        except Exception as error:
            raise NoBacklog(f"The call cannot be serialized: {type(error).__name__}.") from error
        fields |= {"line": self._line, "run": message.name, "limit": self._width}
        fields["rate"] = str(self._pace or "")
        if self.ticket and not self._outlives_row():
            is_parked = _backlog.park_again(self.key, self.ticket, **fields)
        else:
            is_parked = _backlog.park(
                self.key, task_id=task_id, identity=message.identity, **fields
            )
        if not is_parked:
            return self._leave_it_to_the_row(is_waiting=False)
        self._restore_claim()
        with tolerating_outage(message.name):
            flag({self._line, message.name})
            if is_revoked(task_id):  # Perhaps before this worker started.
                revoke(self._task.app, [task_id])
        return Verdict.PARKED

    def _leave_it_to_the_row(self, is_waiting: bool) -> Verdict:
        if is_waiting:
            self._restore_claim()
        else:
            with tolerating_outage(self.message.name):
                self.message.drop_claim()
        return Verdict.COPY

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
    for name, grouped in ((_headers.LIMIT, task._rules.limit), (_headers.RATE, task._rules.rate)):
        if grouped:
            headers[name] = _headers.read(context, name) or grouped.digest(args, kwargs)
    return headers


def _is_bare(context: Any) -> bool:
    """Sent by ``send_task``, with nothing that waits for it."""
    canvas = (context.callbacks, context.errbacks, context.chain, context.chord, context.group)
    return not (_headers.read(context, _headers.KEY) or any(canvas))
