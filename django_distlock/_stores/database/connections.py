"""The store's own connections to a database server. No caller's transaction or pool has them."""

import queue
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any, TypeVar
from weakref import WeakSet

from django.db import DatabaseError, connections
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.db.utils import load_backend
from django.dispatch import receiver

from django_distlock._support.clock import monotonic
from django_distlock._support.runtime import runtime
from django_distlock._support.threads import Inbox, NoThread, Timer

C = TypeVar("C", bound="Connection")

_CONNECT_TIMEOUT = 5

# Also keeps a forked child from collecting its parent's, which some drivers would close for both.
_open: set["Connection"] = set()
_test_runners: WeakSet[Any] = WeakSet()  # Django's connections that have no database.


class TimedOut(Exception):
    pass


class Connection:
    """Set up by the alias's backend, so with its credentials, TLS and role, and then used bare."""

    def __init__(self, alias: str) -> None:
        settings = connections.settings[alias]
        options = {"connect_timeout": _CONNECT_TIMEOUT} | settings["OPTIONS"]
        options.pop("pool", None)  # Holders may have all of it, and must still be renewed.
        for binding in ("server_side_binding", "cursor_factory"):
            options.pop(binding, None)  # So that a statement is one message. See prepared.py.
        self._alias, self._database = alias, _database_of(alias)
        self._backend = load_backend(settings["ENGINE"]).DatabaseWrapper(
            settings | {"OPTIONS": options, "AUTOCOMMIT": True}, alias
        )
        self._backend.ensure_connection()
        self.driver: Any = self._backend.connection
        self._cursor = self.driver.cursor()
        # PyMySQL has no public way to its socket.
        self.fileno: int = getattr(self.driver, "_sock", self.driver).fileno()
        self.runtime = runtime()
        self.is_dismissed = False
        self._closing = threading.RLock()
        _open.add(self)
        if any(runner.connection for runner in _test_runners.copy()):
            self.close()
            raise DatabaseError("a test database is being created or dropped.")

    def is_wanted(self) -> bool:
        """False once a test runner has moved on to another database."""
        return not self.is_dismissed and self._database == _database_of(self._alias)

    def execute(self, sql: str, values: Sequence[Any]) -> tuple[Sequence[Any], int]:
        cursor = self._cursor
        cursor.execute(sql, values)
        has_rows = sql.startswith(("SELECT", "EXECUTE")) or "RETURNING" in sql
        return cursor.fetchall() if has_rows else (), cursor.rowcount

    def cut(self) -> None:
        """From any thread. Whoever waits for a reply gets an error."""
        with self._closing, suppress(OSError):
            if self in _open:
                link = socket.socket(fileno=self.fileno)
                try:
                    link.shutdown(socket.SHUT_RDWR)
                finally:
                    link.detach()

    def close(self) -> None:
        with self._closing, suppress(Exception):  # It may be broken in any way.
            _open.discard(self)
            self.driver.close()


def _database_of(alias: str) -> tuple[object, ...]:
    settings = connections.settings[alias]
    return settings["NAME"], settings["HOST"], settings["PORT"]


@receiver(connection_created)
def _make_way_for_the_test_runner(*, connection: Any, **kwargs: object) -> None:
    """Django connects without a database to create, clone or drop one, which must not be in use."""
    if connection.alias == NO_DB_ALIAS:
        _test_runners.add(connection)
        for ours in _open.copy():
            if not ours.runtime.is_inherited:
                ours.is_dismissed = True
                ours.cut()


class Watchdog(Timer):
    """Cuts connections whose reply is late, since drivers have no timeout for a statement."""

    def __init__(self) -> None:
        super().__init__()
        self._deadlines: dict[Connection, float] = {}

    def execute(
        self, connection: Connection, sql: str, values: Sequence[Any], timeout: float
    ) -> tuple[Sequence[Any], int]:
        self._deadlines[connection] = deadline = monotonic() + timeout
        try:
            with suppress(NoThread):  # A release must get through all the same.
                self.wake_by(deadline)
            return connection.execute(sql, values)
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


class Pool:
    """Lends a connection for one statement, so it has only as many as were ever busy at once."""

    def __init__(self, alias: str, kind: type[Connection]) -> None:
        self.alias = alias
        self._kind = kind
        self.watchdog = Watchdog()
        self._idle: list[Connection] = []

    def execute(self, sql: str, values: Sequence[Any], timeout: float) -> tuple[Sequence[Any], int]:
        connection = self._borrow(timeout)
        try:
            result = self.watchdog.execute(connection, sql, values, timeout)
        except BaseException:
            connection.close()
            self._close_idle()  # Whatever broke this one has probably broken them.
            raise
        self._idle.append(connection)
        return result

    def close(self) -> None:
        self._close_idle()
        self.watchdog.stop()

    def _borrow(self, timeout: float) -> Connection:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_wanted():
                connection.close()
            return connection
        return self._connect(timeout)

    def _connect(self, timeout: float) -> Connection:
        """In a thread: drivers wait for whole seconds, and Django refuses an event loop's."""
        outcome: Inbox = queue.SimpleQueue()
        claim = threading.Lock()  # Taken by the first of the two threads to be done.

        def connect() -> None:
            try:
                connection = open_connection(self.alias, self._kind)
            except BaseException as error:  # A test runner's refusal may be no Exception.
                return outcome.put(error)
            if claim.acquire(blocking=False):
                outcome.put(connection)
            elif self._idle:
                connection.close()
            else:
                self._idle.append(connection)  # Too late for this caller, but not for the next.

        try:
            threading.Thread(target=connect, name="distlock-connect", daemon=True).start()
        except RuntimeError as error:
            raise NoThread(f"The thread distlock-connect cannot be started: {error}") from error
        try:
            result = outcome.get(timeout=timeout)
        except queue.Empty:
            if claim.acquire(blocking=False):
                raise TimedOut(f"no connection was made in {timeout:g} s.") from None
            result = outcome.get()
        if isinstance(result, Connection):
            return result
        raise result

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def open_connection(alias: str, kind: type[C]) -> C:
    """For a background thread."""
    try:
        return kind(alias)
    finally:
        with suppress(DatabaseError):
            connections.close_all()  # A receiver of connection_created may have opened others.
