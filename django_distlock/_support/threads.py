"""Background threads.

Sending to one takes no lock, so a signal handler may do it at any moment. ``queue`` and
``threading`` are looked up at each use, since gevent may patch them after this import.

The process may fork at any moment, and its child can never finish what a thread had begun. So
what these threads need is imported before they start, and they hold no mutex that a child needs.
"""

import encodings.idna  # noqa: F401  A thread's first look-up of a host would import it.
import queue
import threading
import time
from math import inf
from typing import Any

from django_distlock._support.clock import REAL_TIME, Clock
from django_distlock._support.runtime import runtime
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

STOP = object()

Inbox = queue.SimpleQueue[Any]


class NoThread(LockUnavailable):
    """The process is at its limit of threads."""


class Daemon:
    """A background thread with an inbox, started by its first message."""

    def __init__(self) -> None:
        self._runtime = runtime()
        self._running: dict[str, Inbox] = {}  # A dict for its atomic setdefault.

    def send(self, message: object) -> None:
        self.start().put(message)

    def start(self) -> Inbox:
        if inbox := self._running.get("inbox"):
            return inbox
        inbox, name = queue.SimpleQueue(), f"distlock-{type(self).__name__.lower()}"
        try:
            threading.Thread(target=self._run, args=[inbox], name=name, daemon=True).start()
        except RuntimeError as error:
            raise NoThread(f"The thread {name} cannot be started: {error}") from error
        return self._running.setdefault("inbox", inbox)

    def stop(self) -> None:
        if inbox := self._running.pop("inbox", None):
            inbox.put(STOP)

    def step(self, inbox: Inbox) -> bool:
        """Wait for work and do it. Return false on ``STOP``."""
        raise NotImplementedError

    def finish(self) -> None:
        """Close what the thread opened."""

    def in_own_process(self) -> bool:
        """Under gevent a thread is a greenlet, which a forked child inherits."""
        return not self._runtime.is_inherited

    def _run(self, inbox: Inbox) -> None:
        # Of threads started at once, the first to register stays. One with mail was registered.
        if inbox.empty() and self._running.setdefault("inbox", inbox) is not inbox:
            return
        while self.in_own_process():
            try:
                if not self.step(inbox):
                    self.finish()
                    break
            except Exception:
                # Every lock in the process depends on this thread, so it must not die.
                logger.exception("%s failed and will go on.", threading.current_thread().name)
                time.sleep(0.05)
        if self._running.get("inbox") is inbox:  # It was stopped as it registered.
            self.stop()


class Timer(Daemon):
    """A daemon that calls ``tick`` at the earliest time asked of it."""

    def __init__(self, clock: Clock = REAL_TIME) -> None:
        super().__init__()
        self._clock = clock
        self._due = inf  # Only the thread writes it.

    def wake_by(self, due: float) -> None:
        # Nearly always false, so short holds and waits never disturb the thread.
        if due < self._due or not self._running:
            self.send(due)

    def tick(self) -> float:
        """Do what is due, and return when to be called next."""
        raise NotImplementedError

    def step(self, inbox: Inbox) -> bool:
        if (message := self._clock.receive(inbox, self._due)) is not None:
            if message is not STOP:
                self._due = min(self._due, message)
            return message is not STOP
        self._due, due = inf, 0.0  # If the tick fails, try again.
        try:
            due = self.tick()
        finally:
            self._due = due
        return True
