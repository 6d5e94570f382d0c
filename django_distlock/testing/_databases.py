"""The callers' connections, and for each database that they use, one that watches over it."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

from django.db import DatabaseError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.testing._errors import RaceError
from django_distlock.testing._snapshots import SNAPSHOTS, Snapshot, query

_SESSION = {"mysql": "SELECT CONNECTION_ID()", "postgresql": "SELECT pg_backend_pid()"}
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
        return self._callers[caller]

    def is_own(self, connection: Any) -> bool:
        return connection in self._watchers.values()

    def watch(self, connection: Any) -> Any:
        """A database is saved before its first use, so one that the test may not use is spared."""
        if (key := _identity(connection)) not in self._watchers:
            if connection.vendor not in SNAPSHOTS:
                raise RaceError(f"race does not work on {connection.display_name}.")
            watcher = self._watchers[key] = _copy_of(connection)
            self._snapshots.append(SNAPSHOTS[connection.vendor](watcher))
        return self._watchers[key]

    def on_connect(self, connection: Any) -> None:
        self.watch(connection)
        with closing(connection.connection.cursor()) as cursor:  # Django's would make it a step.
            if connection.vendor == "sqlite":
                cursor.execute("PRAGMA busy_timeout = 0")  # The scheduler does the waiting.
            else:
                cursor.execute(_SESSION[connection.vendor])
                self._sessions[connection] = cursor.fetchone()[0]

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
        waiters = re.findall(r"^LOCK WAIT .*\n\w+ thread id (\d+),", _transactions(status), re.M)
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
            query(self.watch(connection), _CANCEL[connection.vendor], [self._sessions[connection]])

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


def _identity(connection: Any) -> object:
    """A test's mirror is the same database under another alias."""
    return tuple(connection.settings_dict[key] for key in ("HOST", "PORT", "NAME"))


def _transactions(status: str) -> str:
    """What comes before tells of the last deadlock, in the same words."""
    return status.partition("LIST OF TRANSACTIONS")[2]


def _close(connection: Any) -> None:
    with suppress(DatabaseError):
        BaseDatabaseWrapper.close(connection)  # SQLite's own spares a database in memory.


def _refuse_to_connect() -> NoReturn:
    raise RaceError("This caller's race is over.")
