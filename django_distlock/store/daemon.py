import os
import threading
import time
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from django_distlock.signals import logger

STOP = object()


class Daemon:
    """A background thread with an inbox, started by its first message."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._inbox: SimpleQueue[Any] | None = None
        self._starting = threading.Lock()

    def send(self, message: object = None) -> None:
        (self._inbox or self._start()).put(message)

    def stop(self) -> None:
        inbox, self._inbox = self._inbox, None
        if inbox:
            inbox.put(STOP)

    def step(self, inbox: "SimpleQueue[Any]") -> bool:
        """Wait for work and do it. Return false on ``STOP``."""
        raise NotImplementedError

    def finish(self) -> None:
        """Close what the thread opened."""

    def in_own_process(self) -> bool:
        """Under gevent a thread is a greenlet, which a forked child inherits."""
        return os.getpid() == self._pid

    def _start(self) -> "SimpleQueue[Any]":
        with self._starting:
            if self._inbox is None:
                inbox: SimpleQueue[Any] = SimpleQueue()
                name = f"distlock-{type(self).__name__.lower()}"
                threading.Thread(target=self._run, args=[inbox], name=name, daemon=True).start()
                self._inbox = inbox
            return self._inbox

    def _run(self, inbox: "SimpleQueue[Any]") -> None:
        with self._starting:
            if self._inbox is not inbox:  # The start was interrupted, or already undone.
                return
        while self.in_own_process():
            try:
                if not self.step(inbox):
                    self.finish()
                    return
            except Exception:
                # Every lock in the process depends on this thread, so it must not die.
                logger.exception("%s failed and will go on.", threading.current_thread().name)
                time.sleep(0.05)


class Timer(Daemon):
    """A daemon that calls ``tick`` at the earliest time asked of it."""

    def __init__(self) -> None:
        super().__init__()
        self._due = inf
        self._scheduling = threading.Lock()

    def wake_by(self, due: float) -> None:
        # Nearly always false, so short holds and waits never disturb the thread.
        if due < self._due:
            with self._scheduling:
                self.send()
                self._due = min(due, self._due)

    def stop(self) -> None:
        super().stop()
        self._due = inf

    def tick(self) -> float:
        """Do what is due, and return when to be called next."""
        raise NotImplementedError

    def step(self, inbox: "SimpleQueue[Any]") -> bool:
        with self._scheduling:
            delay = self._due - time.monotonic()
            if delay <= 0:
                self._due = inf
        if delay > 0:
            with suppress(Empty):
                return inbox.get(timeout=None if delay == inf else delay) is not STOP
            return True
        due = 0.0  # If the tick fails, try again.
        try:
            due = self.tick()
        finally:
            with self._scheduling:
                self._due = min(due, self._due)
        return inbox.empty() or inbox.get() is not STOP
