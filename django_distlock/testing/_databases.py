"""The callers' connections, and for each database that they use, one that watches over it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn, cast

from django.db import DatabaseError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.testing._errors import RaceError
from django_distlock.testing._snapshots import SNAPSHOTS, Snapshot, query

_SESSION = {
    "mysql": "SELECT CONNECTION_ID()",
    # Others see a commit just the same if it does not wait for the disk.
    "postgresql": "SELECT pg_backend_pid(), set_config('synchronous_commit', 'off', false)",
}
_CANCEL = {"mysql": "KILL QUERY %s", "postgresql": "SELECT pg_cancel_backend(%s)"}


class Databases:
    def __init__(self) -> None:
        self._callers: dict[str, list[Any]] = {}  # Kept for all orders, as connecting is slow.
        self._watchers: dict[object, Any] = {}
        self._snapshots: list[Snapshot] = []
        self._sessions: dict[Any, int] = {}  # The server's id of each caller's connection.

    def connections_of(self, caller: str) -> list[Any]:
        if caller not in self._callers:
            self._callers[caller] = [_copy_of(each) for each in connections.all()]
        for copy in self._callers[caller]:
            if hasattr(copy, "set_tenant"):  # Under django-tenants, it starts in the test's schema.
                copy.set_tenant(cast(Any, connections[copy.alias]).tenant)
        return self._callers[caller]

    def is_own(self, connection: Any) -> bool:
        return connection in self._watchers.values()

    def watch(self, connection: Any) -> Any:
        """A database is saved before its first use, so one that the test may not use is spared."""
        if (key := _identity(connection)) not in self._watchers:
            if connection.vendor not in SNAPSHOTS:
                raise RaceError(f"race does not work on {connection.display_name}.")
            primary = _primary_of(connection)
            _require_test_database(primary)
            watcher = self._watchers[key] = _copy_of(primary)
            self._snapshots.append(SNAPSHOTS[connection.vendor](watcher))
        return self._watchers[key]

    def on_connect(self, connection: Any) -> None:
        if connection.vendor == "sqlite":
            query(connection, "PRAGMA busy_timeout = 0")  # The scheduler does the waiting.
        else:
            self._sessions[connection] = query(connection, _SESSION[connection.vendor])[0][0]

    def restore(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()

    def is_blocked(self, connection: Any) -> bool:
        """Whether its statement waits for another transaction. On SQLite, one fails instead."""
        if connection.vendor == "postgresql":
            return bool(self._blockers_of(connection))
        if connection.vendor != "mysql":
            return False
        try:  # information_schema.innodb_trx would be up to 0.1 s old.
            status = query(self.watch(connection), "SHOW ENGINE INNODB STATUS")[0][2]
        except DatabaseError as error:
            raise RaceError(f"race must ask MySQL who waits for a row: {error}") from error
        current = status.partition("LIST OF TRANSACTIONS")[2]  # Before it is the last deadlock.
        waiters = re.findall(r"^LOCK WAIT .*\n\w+ thread id (\d+),", current, re.M)
        return str(self._sessions.get(connection)) in waiters

    def deadlock_among(self, waiting: Sequence[Any]) -> list[Any]:
        """Those in a cycle on PostgreSQL, which would take a second to end one, and by chance."""
        sessions = {self._sessions[each]: each for each in waiting if each.vendor == "postgresql"}
        graph = {session: self._blockers_of(each) for session, each in sessions.items()}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            return [sessions[session] for session in error.args[1]]
        return []

    def has_sqlite_rival(self, connection: Any) -> bool:
        """Whether another caller has a transaction open on its database."""
        others = [each for own in self._callers.values() if connection not in own for each in own]
        others = [each for each in others if _identity(each) == _identity(connection)]
        return any(each.connection and each.connection.in_transaction for each in others)

    def cancel(self, connection: Any) -> None:
        if connection.vendor == "sqlite":
            connection.connection.interrupt()
        else:
            other = _copy_of(connection)  # A mirror's watcher may be on another server.
            query(other, _CANCEL[connection.vendor], [self._sessions[connection]])
            _close(other)

    def cut_off(self, caller: str) -> None:
        """For good, since its thread may yet wake."""
        for connection in self._callers.pop(caller, ()):
            connection.connect = _refuse_to_connect
            _close(connection)

    def close(self) -> None:
        for caller in list(self._callers):
            self.cut_off(caller)
        for snapshot in self._snapshots:
            snapshot.close()
        for watcher in self._watchers.values():
            _close(watcher)

    def _blockers_of(self, connection: Any) -> list[int]:
        """Only callers count. Anyone else, such as autovacuum, lets go without a turn."""
        sql, session = "SELECT unnest(pg_blocking_pids(%s))", self._sessions.get(connection)
        callers = self._sessions.values()
        return [pid for (pid,) in query(self.watch(connection), sql, [session]) if pid in callers]


def _copy_of(connection: Any) -> Any:
    copy = connection.copy()
    copy.settings_dict["OPTIONS"].pop("pool", None)  # It may be too small for all the callers.
    copy.inc_thread_sharing()
    return copy


def _primary_of(connection: Any) -> Any:
    """A test's mirror is the same database, though its host and its user may differ."""
    mirrored = connection.settings_dict["TEST"].get("MIRROR")
    return connections[mirrored] if mirrored else connection


def _identity(connection: Any) -> object:
    return tuple(_primary_of(connection).settings_dict[key] for key in ("HOST", "PORT", "NAME"))


def _require_test_database(connection: Any) -> None:
    """Putting a real one back would undo whatever others have written to it meanwhile."""
    name, for_tests = str(connection.settings_dict["NAME"]), connection.settings_dict["TEST"]
    original = re.sub(r"_\d+(\.\w+)?$", r"\1", name)  # Parallel tests use numbered clones.
    if name.startswith("test_") or str(for_tests.get("NAME")) in (name, original):
        return
    if not (connection.vendor == "sqlite" and connection.is_in_memory_db()):
        raise RaceError(
            f"race rewrites tables, and {connection.alias!r} is not a test database but {name!r}. "
            "Use a TransactionTestCase, or pytest-django's transactional_db, that lists the alias. "
            'If it is one, name it in its settings as "TEST": {"NAME": ...}.'
        )


def _close(connection: Any) -> None:
    if hasattr(connection.connection, "invalidate"):
        connection.connection.invalidate()  # SQLAlchemy's pool would hand on what we have set.
    with suppress(DatabaseError):
        BaseDatabaseWrapper.close(connection)  # SQLite's own spares a database in memory.


def _refuse_to_connect() -> NoReturn:
    raise RaceError("This caller's race is over.")
