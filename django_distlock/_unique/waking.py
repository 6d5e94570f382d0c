"""Sends waiting calls back to the broker when their turn has come.

Whoever frees a lock or parks a call looks at the head of the line. What they miss, by dying or
through an outage, is found by the sweep that runs in every worker.
"""

import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

from django_distlock._leases.inspection import holders_of
from django_distlock._stores.operations import Mark, ReadMark
from django_distlock._stores.records import Holder
from django_distlock._support.clock import monotonic
from django_distlock._support.threads import Timer
from django_distlock._unique import backlog, kept_connections
from django_distlock._unique.backlog import NoBacklog, Waiting
from django_distlock._unique.messages import Message, ask
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall

_PAGE = 20
_LONGEST_SWEEP_INTERVAL = 10.0
_MOST_DOUBLINGS = 4

# A mark on a lock that has had waiting calls lately. Without it, a run leaves the database alone.
_FLAG = "backlog"
_FLAG_LIFE = 6 * _LONGEST_SWEEP_INTERVAL


def flagging(name: str) -> Mark:
    return Mark(name, _FLAG, "waiting", _FLAG_LIFE)


def is_flagged(*names: str) -> bool:
    return any(ask(*(ReadMark(name, _FLAG) for name in names)))


def holding_off(run: str, identity: str, life: float) -> Mark:
    """Released workers know nothing of the table. They pass on a message with this mark."""
    return Mark(run, identity, "waiting", life)


class Unreadable(Exception):
    """A call can never be sent, and has been failed."""


@dataclass(frozen=True)
class Waker:
    publish: Callable[["WaitingCall", str], None]  # Sends a copy of the call, with that ticket.
    lease: float
    memory: float  # For how long a copy of a message may still turn up.

    def wake(self, line: str) -> None:
        with leaving_failure_to_the_sweep(line):
            while not all(self._send(call) for call in _with_room(line)):
                pass

    def _send(self, call: Waiting) -> bool:
        """False if it has left the line instead, so that there is room for another."""
        if call.wake_after > time.time():
            return True
        # A copy that does not start may be lost, or only be in a long queue.
        patience = self.lease * 2 ** min(call.wakings, _MOST_DOUBLINGS)
        if row := backlog.begin_waking(call, patience):
            ticket = secrets.token_hex(8)
            try:
                ask(holding_off(call.run, call.identity, self.memory))
                self.publish(row, ticket)
            except Unreadable as error:
                logger.error("%s[%r] is dropped: %s", row.task_name, row.task_id, error)
                backlog.take(call.key, ticket, ticket, self.memory)
                Message(call.run, call.identity).drop_claim()
                return False
            except BaseException:
                backlog.undo_waking(call)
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


def _with_room(line: str) -> Iterator[Waiting]:
    """The calls that could start now, counting those that are on their way to a worker."""
    page = backlog.first_in(line, _PAGE)
    holders = holders_of([line]) if page else []
    if page and page[0].run == line:  # No limit, so all of them are twins.
        _wake_after_cooldown(line, holders)
        if not holders:
            yield page[0]
        return
    taken, entering = len(holders), {holder.task_id for holder in holders}
    passed: set[str] = set()
    while page:
        runs = {call.run for call in page}
        twins = holders_of(runs - passed)
        _wake_after_cooldown(line, twins)
        passed |= {holder.name for holder in twins}
        for call in page:
            # One that waits for its twin holds up nobody.
            if call.run not in passed and call.task_id not in entering:
                if taken >= max(call.limit, 1):
                    return
                taken += 1
                yield call
            passed.add(call.run)
        page = backlog.first_in(line, _PAGE, page[-1].id, runs) if len(page) == _PAGE else []


def _wake_after_cooldown(line: str, holders: list[Holder]) -> None:
    """Nobody releases a cool-down, so nobody else would notice its end before the next sweep."""
    ends = [holder.expires_in for holder in holders if holder.cooldown]
    if ends and (sweeper := _sweepers.get(os.getpid())):
        sweeper.wake_later(line, min(ends) + 0.002)


def turn_of(task_names: Collection[str]) -> str:
    """The name that is marked by whoever has last swept for these tasks."""
    return "task-sweep:" + sha256(ascii(sorted(task_names)).encode()).hexdigest()[:32]


class Sweeper(Timer):
    """Of the processes that know the same tasks, about one sweeps in each interval."""

    def __init__(self, waker: Waker, task_names: Collection[str]) -> None:
        super().__init__()
        self._waker = waker
        self._task_names = task_names
        self._interval = min(waker.lease / 3, _LONGEST_SWEEP_INTERVAL)
        self._turn = turn_of(task_names)
        self._next_sweep = 0.0
        self._appointments: dict[str, float] = {}

    def wake_later(self, line: str, delay: float) -> None:
        if delay < 2 * self._interval:  # A sweep will come by before any later time.
            self._appointments[line] = due = monotonic() + delay
            self.wake_by(due)

    def tick(self) -> float:
        try:
            for line, due in self._appointments.copy().items():
                if due <= monotonic():
                    del self._appointments[line]
                    self._waker.wake(line)
            if self._next_sweep <= monotonic():
                self._next_sweep = monotonic() + self._interval
                with leaving_failure_to_the_sweep("any lock"):
                    self._sweep()
        finally:
            backlog.disconnect()
        return min([self._next_sweep, *self._appointments.copy().values()])

    def _sweep(self) -> None:
        if ask(ReadMark(self._turn, _FLAG)) != [None]:
            return
        turn = Mark(self._turn, _FLAG, "waiting", 0.9 * self._interval)
        ask(turn)
        limits = backlog.lines_of_tasks(self._task_names)
        ask(*map(flagging, limits))
        staying = Counter(
            holder.name
            for holder in holders_of(limits)
            if not (holder.cooldown and holder.expires_in < 2 * self._interval)
        )
        for line, limit in limits.items():
            if staying[line] < max(limit, 1):
                ask(turn)  # However long this takes, no other sweep joins in.
                self._waker.wake(line)
        backlog.forget_started()


_sweepers: dict[int, Sweeper] = {}  # By process id.


def start_sweeping(waker: Waker, task_names: Collection[str]) -> None:
    kept_connections.start_keeping()
    _sweepers.setdefault(os.getpid(), Sweeper(waker, task_names)).wake_by(0)


def stop_sweeping() -> None:
    if sweeper := _sweepers.pop(os.getpid(), None):
        sweeper.stop()
        kept_connections.stop_keeping()
