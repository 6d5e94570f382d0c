"""The thread in each worker that sends the waiting calls whose turn nobody announced."""

from collections import Counter, defaultdict
from collections.abc import Collection
from hashlib import sha256
from typing import Any

from django_distlock._lock import holders_of
from django_distlock._support.clock import monotonic
from django_distlock._support.runtime import runtime
from django_distlock._support.threads import Timer
from django_distlock.celery import _backlog, _outbox
from django_distlock.celery._connections import KeptConnections
from django_distlock.celery._copies import memory_of
from django_distlock.celery._revocations import report_cancelled
from django_distlock.celery._waker import Waker, flag, is_flagged, leaving_failure_to_the_sweep

_LONGEST_INTERVAL = 10.0


def waker_for(app: Any, lease: float, queue_ttl: float = 0) -> Waker:
    return Waker(app, lease, memory_of(app, queue_ttl), runtime().part(Sweep).wake_later)


def turn_of(task_names: Collection[str]) -> str:
    """The name that is flagged by whoever has last swept for these tasks."""
    return "task-sweep:" + sha256(ascii(sorted(task_names)).encode()).hexdigest()[:32]


class Sweep(Timer):
    """Of the processes that know the same tasks, about one sweeps in each interval."""

    def __init__(self) -> None:
        super().__init__()
        self._connections = runtime().part(KeptConnections)
        self._interval = 0.0  # While this process does not sweep.
        self._next_sweep = 0.0
        self._appointments: list[tuple[float, str]] = []  # New ones, from any thread.
        self._times: defaultdict[str, list[float]] = defaultdict(list)  # By line.

    def begin(self, app: Any, lease: float, task_names: Collection[str]) -> None:
        self._waker, self._task_names = waker_for(app, lease), task_names
        self._interval = min(lease / 3, _LONGEST_INTERVAL)
        self._connections.is_on = True
        self.wake_by(0)

    def end(self, **kwargs: object) -> None:
        self._interval, self._connections.is_on = 0.0, False
        self.stop()
        self._connections.close_idle()

    def wake_later(self, line: str, delay: float, shared_as: str = "") -> None:
        """With ``shared_as``, only the first process to ask under that name does so."""
        if delay >= 2 * self._interval:  # A sweep will come by before then.
            return
        if shared_as:
            if is_flagged(name := f"task-appointment:{shared_as}"):
                return
            flag([name], max(delay - 0.002, 0.001))
        due = monotonic() + delay + 0.002
        self._appointments.append((due, line))
        self.wake_by(due)

    def tick(self) -> float:
        while self._appointments:
            due, line = self._appointments.pop()
            # An earlier one cannot serve for it: it would find the flag, and make no new one.
            if not any(0 <= other - due < 0.01 for other in self._times[line]):
                self._times[line].append(due)
        try:
            for line, times in list(self._times.items()):
                self._times[line] = later = [due for due in times if due > monotonic()]
                if len(later) < len(times):
                    self._waker.wake(line)
                if not later:
                    del self._times[line]
            if (interval := self._interval) and self._next_sweep <= monotonic():
                self._next_sweep = monotonic() + interval
                with leaving_failure_to_the_sweep("any lock"):
                    self._sweep(interval)
        finally:
            _backlog.disconnect(kept_too=not (self._times or self._appointments))
        next_times = (due for times in self._times.values() for due in times)
        return 0 if self._appointments else min([self._next_sweep, *next_times])

    def _sweep(self, interval: float) -> None:
        turn = turn_of(self._task_names)
        if is_flagged(turn):
            return
        flag([turn], 0.9 * interval)
        limits = _backlog.lines_of_tasks(self._task_names, due_within=2 * interval)
        flag(limits)
        staying = Counter(
            holder.name
            for holder in holders_of(limits)
            if not (holder.cooldown and holder.expires_in < 2 * interval)
        )
        for line, limit in limits.items():
            if staying[line] < max(limit, 1):
                flag([turn], 0.9 * interval)  # However long this takes, no other sweep joins in.
                with leaving_failure_to_the_sweep(line):
                    self._attend(line)
        _backlog.forget_started()

    def _attend(self, line: str) -> None:
        waker = self._waker
        if line == _backlog.CANCELLED:
            enough = monotonic() + self._interval / 2
            while report_cancelled(waker.app, waker.memory) and monotonic() < enough:
                pass
        elif line.startswith(_backlog.OUTBOX):
            _outbox.send_due(waker.app, line, self._task_names)
        else:
            waker.wake(line)
