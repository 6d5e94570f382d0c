"""Lends the store's connections, bounds their number, and gives each statement a timeout."""

import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any
from weakref import WeakSet

from django.db import DatabaseError, connections

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Connection, Result
from django_distlock._support.clock import monotonic
from django_distlock._support.threads import Inbox, NoThread, Timer

MOST_CONNECTIONS = 6
_POLL = 0.01


class TimedOut(Exception):
    pass


class Watchdog(Timer):
    """Cuts connections whose reply is late, since drivers have no timeout for a statement."""

    def __init__(self) -> None:
        super().__init__()
        self._deadlines: dict[Connection, float] = {}

    def execute(
        self,
        connection: Connection,
        sql: str,
        values: Sequence[Any],
        timeout: float,
        meanwhile: Chore | None = None,
    ) -> Result:
        chore = meanwhile and partial(self._unwatched, connection, timeout, meanwhile)
        try:
            self._watch(connection, timeout)
            return connection.execute(sql, values, timeout, chore)
        except Exception as error:
            if connection in self._deadlines:
                raise
            raise TimedOut(f"no reply came in {timeout:g} s.") from error
        finally:
            self._deadlines.pop(connection, None)

    def tick(self) -> float:
        for connection, deadline in self._deadlines.copy().items():
            if deadline <= monotonic() and self._deadlines.pop(connection, 0.0):
                connection.cut()
        return min(self._deadlines.copy().values(), default=inf)

    def finish(self) -> None:
        if self._deadlines:  # One session has closed while another waits for a reply.
            self.wake_by(0)

    def _watch(self, connection: Connection, timeout: float) -> None:
        self._deadlines[connection] = deadline = monotonic() + timeout
        with suppress(NoThread):  # A release must get through all the same.
            self.wake_by(deadline)

    def _unwatched(self, connection: Connection, timeout: float, chore: Chore) -> None:
        self._deadlines.pop(connection, None)
        chore()
        self._watch(connection, timeout)


class Place:
    """The right to one connection. If an interrupt drops it, its connection is closed."""

    connection: Any = None

    def __del__(self) -> None:
        if self.connection and not self.connection.runtime.is_inherited:
            self.connection.close()


class Pool:
    """Lends a connection for one statement, so it has only as many as were ever busy at once."""

    def __init__(
        self, alias: str, kind: type[Connection], is_harmless: Callable[[Exception], bool]
    ) -> None:
        self.alias = alias
        self._kind = kind
        self._is_harmless = is_harmless  # Whether an error leaves its connection fit for use.
        self.watchdog = Watchdog()
        self._places: WeakSet[Place] = WeakSet()
        self._idle: list[Place] = []
        # Those whose statement the server may still be running, and until when.
        self._cut: dict[Place, float] = {}
        self._interrupted: dict[Place, float] = {}

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        place = self._borrow(timeout)
        connection = place.connection
        try:
            result = self.watchdog.execute(connection, sql, values, timeout, meanwhile)
        except Exception as error:
            if self._is_harmless(error):
                self._idle.append(place)
                raise
            if isinstance(error, TimedOut):
                connection.close()
                self._cut[place] = monotonic() + connection.lingers
            else:
                self.discard(place)
            self._close_idle()  # Whatever broke this one has probably broken them.
            raise
        except BaseException:
            connection.cut(socket.SHUT_WR)  # The server hangs up as soon as it is done.
            self._interrupted[place] = monotonic() + timeout + connection.lingers
            raise
        self._idle.append(place)
        return result

    def open(self) -> Place:
        """A connection for a background thread to keep, until it calls ``discard``."""
        if len(self._places) >= MOST_CONNECTIONS:
            self._close_idle()  # After a slow spell, they may have every place.
        if not (place := self._reserve()):
            raise TimedOut("every connection is in use.")
        return self._open(place)

    def discard(self, place: Place) -> None:
        if place.connection:
            place.connection.close()
        self._places.discard(place)

    def close(self) -> None:
        self._close_idle()
        self.watchdog.stop()

    def _borrow(self, timeout: float) -> Place:
        give_up_at = monotonic() + timeout
        while True:
            with suppress(IndexError):
                while not (idle := self._idle.pop()).connection.is_wanted():
                    self.discard(idle)
                return idle
            if place := self._reserve():
                return self._connect(place, max(_POLL, give_up_at - monotonic()))
            if monotonic() > give_up_at:
                raise TimedOut(f"it was still busy with earlier statements after {timeout:g} s.")
            time.sleep(_POLL)

    def _reserve(self) -> Place | None:
        for ending in (self._cut, self._interrupted):
            for old, until in ending.copy().items():
                has_hung_up = ending is self._interrupted and old.connection.is_readable()
                if (has_hung_up or until < monotonic()) and ending.pop(old, None):
                    self.discard(old)
        self._places.add(place := Place())
        if len(self._places) <= MOST_CONNECTIONS:
            return place
        self.discard(place)
        return None

    def _open(self, place: Place) -> Place:
        try:
            place.connection = self._kind(self.alias)
            return place
        except BaseException:
            self.discard(place)
            raise
        finally:
            with suppress(DatabaseError):
                connections.close_all()  # A receiver of connection_created may have opened others.

    def _connect(self, place: Place, timeout: float) -> Place:
        """In a thread: drivers wait for whole seconds, and Django refuses an event loop's."""
        outcome: Inbox = queue.SimpleQueue()
        claim = threading.Lock()  # Taken by the first of the two threads to be done.

        def connect() -> None:
            try:
                self._open(place)
            except BaseException as error:  # A test runner's refusal may be no Exception.
                return outcome.put(error)
            if claim.acquire(blocking=False):
                outcome.put(None)
            else:
                self._idle.append(place)  # Too late for this caller, but not for the next.

        try:
            threading.Thread(target=connect, name="distlock-connect", daemon=True).start()
        except RuntimeError as error:
            self.discard(place)
            raise NoThread(f"The thread distlock-connect cannot be started: {error}") from error
        try:
            failure = outcome.get(timeout=timeout)
        except queue.Empty:
            if claim.acquire(blocking=False):
                raise TimedOut(f"no connection was made in {timeout:.2g} s.") from None
            failure = outcome.get()
        if failure:
            raise failure
        return place

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.discard(self._idle.pop())
