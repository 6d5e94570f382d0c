"""Sends waiting calls back to the broker when their turn has come.

Whoever frees a lock or parks a call looks at the head of the line. What they miss, by dying or
through an outage, is found by the sweep that runs in every worker.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django_distlock._lock import Holder, holders_of
from django_distlock._tasks.messages import Message
from django_distlock._tasks.runs import TaskLock
from django_distlock._tasks.store import mark, marks
from django_distlock.celery import _backlog, _copies
from django_distlock.celery._backlog import NoBacklog, Waiting
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

_PAGE = 20
_MOST_DOUBLINGS = 4
_FLAG_LIFE = 60.0  # Several sweeps, each of which sets it again.


def flag(names: Iterable[str], life: float = _FLAG_LIFE) -> None:
    """Note that calls wait for these locks. Without that, a run leaves the database alone."""
    mark(names, "backlog", "waiting", life)


def is_flagged(*names: str) -> bool:
    return any(marks(names, "backlog"))


@dataclass(frozen=True)
class Waker:
    app: Any
    lease: float
    memory: float  # For how long a copy of a message may still turn up.
    wake_later: Callable[[str, float], None]  # Takes a line and a delay.

    def make_way(self, locks: Sequence[TaskLock], *, has_waited: bool = False) -> None:
        """For whatever became of a call, as it may have stood in another's way."""
        line, run = locks[0].name, locks[-1].name
        with leaving_failure_to_the_sweep(line):
            if has_waited or is_flagged(*{line, run}):
                self.wake(line)
                if line != run:  # Twins may come under different limits.
                    for other in _backlog.lines_of_twins(run) - {line}:
                        self.wake(other)

    def discard(self, key: str, ticket: str) -> None:
        """A woken call has been revoked, or has failed before its start."""
        with leaving_failure_to_the_sweep(key):
            if line := _backlog.line_of(key):
                _backlog.take(key, ticket, ticket, self.memory)
                self.wake(line)

    def wake(self, line: str) -> None:
        with leaving_failure_to_the_sweep(line):
            while not all(self._send(call) for call in self._with_room(line)):
                pass

    def _with_room(self, line: str) -> Iterator[Waiting]:
        """The calls that could start now, counting those that are on their way to a worker."""
        page = _backlog.first_in(line, _PAGE)
        holders = holders_of([line]) if page else []
        if page and page[0].run == line:  # No limit, so all of them are twins.
            self._wake_after_cooldown(line, holders)
            if not holders:
                yield page[0]
            return
        taken, entering = len(holders), {holder.task_id for holder in holders}
        passed: set[str] = set()
        while page:
            runs = {call.run for call in page}
            twins = holders_of(runs - passed)
            self._wake_after_cooldown(line, twins)
            passed |= {holder.name for holder in twins}
            for call in page:
                # One that waits for its twin holds up nobody.
                if call.run not in passed and call.task_id not in entering:
                    if taken >= max(call.limit, 1):
                        return
                    taken += 1
                    yield call
                passed.add(call.run)
            if len(page) < _PAGE:
                return
            page = _backlog.first_in(line, _PAGE, page[-1].id, runs)

    def _wake_after_cooldown(self, line: str, holders: list[Holder]) -> None:
        """Nobody releases a cool-down, so its end would go unnoticed until the next sweep."""
        if ends := [holder.expires_in for holder in holders if holder.cooldown]:
            self.wake_later(line, min(ends) + 0.002)

    def _send(self, call: Waiting) -> bool:
        """False if it has left the line instead, so that there is room for another."""
        if call.wake_after > time.time():
            return True
        # A copy that does not start may be lost, or only be in a long queue.
        patience = self.lease * 2 ** min(call.wakings, _MOST_DOUBLINGS)
        if row := _backlog.begin_waking(call, patience):
            ticket = secrets.token_hex(8)
            try:
                _copies.send_ticketed(self.app, row, ticket)
            except _copies.Unreadable as error:
                logger.error("%s[%r] is dropped: %s", row.task_name, row.task_id, error)
                _backlog.take(call.key, ticket, ticket, self.memory)
                Message(call.run, row.identity).drop_claim()
                return False
            except BaseException:
                _backlog.undo_waking(call)
                raise
        return True


@contextmanager
def leaving_failure_to_the_sweep(line: str) -> Iterator[None]:
    try:
        yield
    except (NoBacklog, LockUnavailable) as error:
        logger.debug("Calls that wait for %r were not looked at. %s", line, error)
    except Exception as error:  # Brokers have no common error, and the run's result must stand.
        logger.warning("A call that waits for %r could not be sent, and stays: %r", line, error)
