"""Keeps a long queue out of its row, so that a turn costs the same however many wait.

In a crowd, a process has only its first waiters in the row, and remembers the others. One more
place, the *stand-in*, is where the oldest of those would be, so that nobody passes them. To other
processes it is an ordinary exclusive waiter. Each write by its own process moves waiters up.
"""

import threading
from collections.abc import Iterable, Sequence
from heapq import merge
from itertools import islice
from typing import Any

from django_distlock._stores import operations as op
from django_distlock._stores.database.queueing import SILENCE_MS, STAND_IN, serve
from django_distlock._stores.database.rows import LockState, Row
from django_distlock._stores.database.steps import Step
from django_distlock._stores.database.transitions import TRANSITIONS
from django_distlock._stores.records import StoredWaiter
from django_distlock._support.clock import monotonic

CROWD = 16
_OWN_PLACES = 2
_LISTED_EVERY = 0.4

Places = dict[str, StoredWaiter]  # By owner, oldest first.


class Backlog:
    """A waiter stays here until a row that has it is stored, so a write that fails loses none."""

    def __init__(self) -> None:
        self.process_id = ""
        self._waiting: dict[str, Places] = {}  # By name.
        self._listed_at: dict[str, float] = {}
        self._mutex = threading.RLock()  # Never held over a statement.

    def is_crowded(self, lock: LockState) -> bool:
        if len(lock.queue) >= CROWD or lock.name in self._waiting:
            return True
        return STAND_IN in [owner[:1] for owner in (*lock.queue, *lock.holders)]

    def apply(self, row: Row, request: op.Acquire | op.CheckIn | op.Release) -> Any:
        lock, transition = row.lock(request.name), TRANSITIONS[type(request)]
        if not self.is_crowded(lock):
            return transition(row, request)
        with self._mutex:
            self.note_leavers([request])  # Again, as it may have come earlier in this batch.
            waiting = self._waiting.setdefault(lock.name, {})
            if isinstance(request, op.Acquire) and self._joins_unseen(lock, request, waiting):
                was_changed, reply = row.changed, transition(row, request)
                row.changed = was_changed
                _set_aside(lock, request.owner, waiting)
                return reply
            self._move_up(row, lock, waiting)
            is_new = isinstance(request, op.Acquire) and request.owner not in lock.queue
            reply = transition(row, request)
            if isinstance(request, op.CheckIn):
                called = [o for o in reply.called if o in lock.holders or o not in waiting]
                reply = reply._replace(called=called)
            elif (
                is_new and request.owner in self._own_places(lock)[0 if waiting else _OWN_PLACES :]
            ):
                _set_aside(lock, request.owner, waiting)
            self._move_up(row, lock, waiting)
            self._forget(lock.name, ())
            return reply

    def start_over(self, steps: Sequence[Step]) -> None:
        """Or after a lost write, those whom it set aside would pass those whom it had."""
        for step in steps:
            if isinstance(request := step.operation, op.Acquire):
                if step.is_newcomer:
                    self._forget(request.name, [request.owner])
                step.is_newcomer = request.owner not in self._waiting.get(request.name, ())

    def note_leavers(self, operations: Sequence[op.Operation]) -> None:
        """Before they are sent, since they leave even if the database is away."""
        for each in operations if self._waiting else ():
            if isinstance(each, op.Release) or (isinstance(each, op.Acquire) and not each.address):
                self._forget(each.name, [each.owner])

    def note_stored(self, row: Row) -> None:
        for lock in row.locks.values() if self._waiting else ():
            self._forget(lock.name, [*lock.queue, *lock.holders])

    def due_for_listing(self, name: str) -> Places:
        """The waiters that other processes should now be shown, if any."""
        with self._mutex:
            if name not in self._waiting or monotonic() < self._listed_at.get(name, 0):
                return {}
            self._listed_at[name] = monotonic() + _LISTED_EVERY
            return self._waiting[name].copy()

    def _forget(self, name: str, owners: Iterable[str]) -> None:
        with self._mutex:
            waiting = self._waiting.get(name, {})
            for owner in owners:
                waiting.pop(owner, None)
            if not waiting:
                self._waiting.pop(name, None)
                self._listed_at.pop(name, None)

    def _joins_unseen(self, lock: LockState, request: op.Acquire, waiting: Places) -> bool:
        """Whether the stand-in can stand for it with no write. The next write counts it."""
        return (
            bool(request.address)
            and len(waiting) > _OWN_PLACES
            and STAND_IN + self.process_id in lock.queue
            and not (request.owner in lock.queue or request.owner in lock.holders)
            and any(held.kind == "exclusive" for held in islice(lock.holders.values(), 1))
        )

    def _own_places(self, lock: LockState) -> list[str]:
        return [owner for owner, place in lock.queue.items() if place.process_id == self.process_id]

    def _move_up(self, row: Row, lock: LockState, waiting: Places) -> None:
        stand_in, now = STAND_IN + self.process_id, row.now_ms
        old, was_offered = lock.queue.pop(stand_in, None), lock.holders.pop(stand_in, None)
        inside = {owner for owner in (*lock.queue, *lock.holders) if owner in waiting}
        outside = (pair for pair in waiting.items() if pair[0] not in inside)
        own = self._own_places(lock)
        room = max(0, _OWN_PLACES - len(own))
        new = [(owner, place._replace(seen_ms=now)) for owner, place in islice(outside, room)]
        count = len(waiting) - len(inside) - len(new)
        is_stale = old and now - old.seen_ms >= SILENCE_MS / 5
        has_moved = bool(new or was_offered)
        row.changed |= bool(has_moved or is_stale) or count != (old.lease_ms if old else 0)
        if count:
            _, oldest = next(outside)
            place = oldest._replace(seen_ms=now, lease_ms=count, limit=1, kind="exclusive")
            new.append((stand_in, place))
        # Behind its own places whatever the times say, or the stand-in would shut them out.
        queue, split = list(lock.queue.items()), list(lock.queue).index(own[-1]) + 1 if own else 0
        queue[split:] = merge(queue[split:], new, key=lambda pair: pair[1].since_ms)
        lock.queue = dict(queue)
        if has_moved:
            serve(row, lock)


def _set_aside(lock: LockState, owner: str, waiting: Places) -> None:
    place = lock.queue.pop(owner)
    # Threads read the clock in one order, and may come here in another.
    since_ms = max(place.since_ms, next(reversed(waiting.values()), place).since_ms)
    # No longer direct: one thread may move it up as it leaves, and only an offer soon lapses.
    waiting.setdefault(owner, place._replace(since_ms=since_ms, lease_ms=abs(place.lease_ms)))
