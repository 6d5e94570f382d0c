"""The store's own connections to a database server. No caller's transaction has them."""

import selectors
import socket
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

from django.db import DatabaseError, connections
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_distlock._stores.base import Chore
from django_distlock._stores.database import backends
from django_distlock._support.runtime import runtime

# Also keeps a forked child from collecting its parent's, which some drivers would close for both.
_open: set["Connection"] = set()
_test_runners: WeakSet[Any] = WeakSet()  # Their connections that have no database.
_TEST_RUNNERS_WORK = {"_create_test_db", "_clone_test_db", "_destroy_test_db"}


class Result(NamedTuple):
    rows: Sequence[Any]
    rowcount: int


class Connection:
    """Each kind has the server end a blocked statement, which would outlive a closed socket."""

    lingers: float  # How long past its timeout the server may go on with a statement.

    def __init__(self, alias: str) -> None:
        self._alias, self._database = alias, _database_of(alias)
        self.driver = backends.connect(alias)
        self.fileno = self.find_socket()
        self.runtime = runtime()
        self.is_dismissed = False
        self._closing = threading.RLock()
        _open.add(self)
        if any(runner.connection for runner in _test_runners.copy()):
            self.close()
            raise DatabaseError("a test database is being created or dropped.")

    def find_socket(self) -> int:
        return int(self.driver.fileno())

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        raise NotImplementedError

    def is_wanted(self) -> bool:
        """False once a test runner has moved on to another database."""
        return not self.is_dismissed and self._database == _database_of(self._alias)

    def cut(self, how: int = socket.SHUT_RDWR) -> None:
        """From any thread. Whoever waits for a reply gets an error."""
        with self._closing, suppress(OSError):
            if self in _open:
                link = socket.socket(fileno=self.fileno)
                try:
                    link.shutdown(how)
                finally:
                    link.detach()

    def is_readable(self) -> bool:
        with self._closing, selectors.DefaultSelector() as selector:
            if self in _open:
                selector.register(self.fileno, selectors.EVENT_READ)
            return self not in _open or bool(selector.select(0))

    def close(self) -> None:
        with self._closing, suppress(Exception):  # It may be broken in any way.
            _open.remove(self)
            self.driver.close()


def _database_of(alias: str) -> tuple[object, ...]:
    settings = connections.settings[alias]
    return settings["NAME"], settings["HOST"], settings["PORT"]


@receiver(connection_created)
def _make_way_for_the_test_runner(*, connection: Any, **kwargs: object) -> None:
    """It connects without a database to create, clone or drop one, which must not be in use."""
    if connection.alias != NO_DB_ALIAS:
        return
    if _TEST_RUNNERS_WORK & {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}:
        _test_runners.add(connection)
        for ours in _open.copy():
            if not ours.runtime.is_inherited:
                ours.is_dismissed = True
                ours.cut()
