"""The thread in each worker that sends the waiting calls whose turn nobody announced."""

from collections import Counter
from collections.abc import Collection
from hashlib import sha256
from typing import Any

from django_distlock._lock import holders_of
from django_distlock._support.clock import monotonic
from django_distlock._support.runtime import runtime
from django_distlock._support.threads import Timer
from django_distlock.celery import _backlog
from django_distlock.celery._connections import KeptConnections
from django_distlock.celery._copies import visibility_timeout
from django_distlock.celery._waker import Waker, flag, is_flagged, leaving_failure_to_the_sweep

_LONGEST_INTERVAL = 10.0


def waker_for(app: Any, lease: float, queue_ttl: float = 0) -> Waker:
    memory = max(2 * visibility_timeout(app), queue_ttl)
    return Waker(app, lease, memory, runtime().part(Sweep).wake_later)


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
        self._appointments: dict[str, float] = {}

    def begin(self, app: Any, lease: float, task_names: Collection[str]) -> None:
        self._waker, self._task_names = waker_for(app, lease), task_names
        self._interval = min(lease / 3, _LONGEST_INTERVAL)
        self._connections.is_on = True
        self.wake_by(0)

    def end(self, **kwargs: object) -> None:
        self._interval, self._connections.is_on = 0.0, False
        self.stop()
        self._connections.close_idle()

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
            if (interval := self._interval) and self._next_sweep <= monotonic():
                self._next_sweep = monotonic() + interval
                with leaving_failure_to_the_sweep("any lock"):
                    self._sweep(interval)
        finally:
            _backlog.disconnect()
        return min([self._next_sweep, *self._appointments.copy().values()])

    def _sweep(self, interval: float) -> None:
        turn = turn_of(self._task_names)
        if is_flagged(turn):
            return
        flag([turn], 0.9 * interval)
        limits = _backlog.lines_of_tasks(self._task_names)
        flag(limits)
        staying = Counter(
            holder.name
            for holder in holders_of(limits)
            if not (holder.cooldown and holder.expires_in < 2 * interval)
        )
        for line, limit in limits.items():
            if staying[line] < max(limit, 1):
                flag([turn], 0.9 * interval)  # However long this takes, no other sweep joins in.
                self._waker.wake(line)
        _backlog.forget_started()
