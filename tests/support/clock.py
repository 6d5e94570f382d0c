"""A clock that a test steps, with the real lock and its threads on a store in memory."""

import threading
from contextlib import contextmanager
from math import inf

from django_distlock._leases.service import Service, substitute
from django_distlock._stores import open_memory_store
from django_distlock._support.clock import Clock
from tests.support.waiting import wait_until


class SteppedClock(Clock):
    def __init__(self):
        self._time = 1000.0
        self._changed = threading.Condition()
        self._sleepers = {}  # By inbox, the time that it waits for.
        self.now = lambda: self._time
        self.store = open_memory_store(self)
        self.service = Service(self.store, self)

    def receive(self, inbox, until):
        with self._changed:
            self._sleepers[inbox] = until
            while inbox.empty() and self._time < until:
                self._changed.wait(0.002)  # A message tells no condition.
            del self._sleepers[inbox]
            return None if inbox.empty() else inbox.get()

    def advance(self, seconds):
        """Let that time pass. Each thread does its work at the moment that it is due."""
        end = self._time + seconds
        while self._time < end:
            self._settle()
            with self._changed:
                due = min(self._sleepers.values(), default=inf)
            self.jump(min(max(due - self._time, 0.001), end - self._time))
        self._settle()

    def jump(self, seconds):
        """As if the process had been paused for that long."""
        with self._changed:
            self._time += seconds
            self._changed.notify_all()

    def _settle(self):
        wait_until(self._is_idle, interval=0.0002)

    def _is_idle(self):
        service = self.service
        with self._changed:
            timers = (service.renewer, service.watcher, service.waiting_room)
            started = [inbox for timer in timers for inbox in timer._running.values()]
            queues = len(self._sleepers) - len(started)
            return (
                all(inbox in self._sleepers for inbox in started)
                and queues == len(service.waiting_room.waiters)
                and all(box.empty() and due > self._time for box, due in self._sleepers.items())
            )


@contextmanager
def stepped_clock():
    clock = SteppedClock()
    with substitute(clock.service):
        yield clock
