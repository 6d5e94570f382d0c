"""SQLite has one writer, so a holder's transaction would block its own renewals.

The rows therefore live in a file of their own, beside the database.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.core import checks
from django.db import connections

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Result
from django_distlock._stores.database.tables.base import unavailable
from django_distlock._stores.database.tables.sql import NAME, SQLTable
from django_distlock._support.runtime import Runtime, runtime
from django_distlock.exceptions import LockUnavailable

_SUFFIX = "-distlock"
_SET_UP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS {NAME} (
        digest TEXT PRIMARY KEY, version INTEGER, state TEXT, listing TEXT,
        held_until INTEGER, keep_until INTEGER
    );
    CREATE INDEX IF NOT EXISTS {NAME}_keep_until ON {NAME} (keep_until);
"""

# SQLite tracks file locks for each process, and a forked child would inherit a false account of
# them. So there is one connection to each file, and none is carried over a fork.
_files: dict[str, tuple[Runtime, Any]] = {}  # By path: who opened it, and the connection.
_in_memory: dict[str, Any] = {}


class SQLiteTable(SQLTable):
    clock = "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) * 1000"
    clock_error_us = 1000

    def __init__(self, alias: str) -> None:
        super().__init__()
        self._alias = alias

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        import sqlite3  # Python can be built without it.

        if not _mutex().acquire(timeout=timeout):
            raise LockUnavailable(f"The database's file of locks was busy for {timeout:g} s.")
        try:
            connection = _connection_to(self._database(), timeout)
            connection.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
            cursor = connection.execute(sql.replace("%s", "?"), values)
            return Result(cursor.fetchall(), cursor.rowcount)
        except sqlite3.Error as error:
            _close_files()
            problem = f"cannot keep locks in {_path_beside(self._database())}"
            raise unavailable(problem, error) from error
        finally:
            _mutex().release()

    def warnings(self) -> list[checks.CheckMessage]:
        if not _is_in_memory(self._database()):
            return []
        message = f"The database {self._alias!r} is in memory, so each process has its own locks."
        return [checks.Warning(message, hint="Give it a file as its NAME.", id="distlock.W033")]

    def close(self) -> None:
        with _mutex():
            _close_files()

    def _database(self) -> str:
        """Read at each use, since a test runner changes it."""
        return str(connections.settings[self._alias]["NAME"])


def _is_in_memory(database: str) -> bool:
    return database.removeprefix("file:").startswith(":memory:") or "mode=memory" in database


def _path_beside(database: str) -> str:
    return _path_of(database) + _SUFFIX


def _path_of(database: str) -> str:
    if database.startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname  # Slow to import, and seldom needed.

        database = url2pathname(urlsplit(database).path)
    return os.path.realpath(database)  # Releases often link to one shared database.


def _connection_to(database: str, timeout: float) -> Any:
    if _is_in_memory(database):
        return _in_memory.get(database) or _in_memory.setdefault(database, _open(":memory:", 0))
    if any(opener.is_inherited for opener, _ in _files.values()):  # No fork hook ran (uWSGI).
        _close_files()
    if database not in _files:
        _create_beside(_path_of(database))
        _files[database] = runtime(), _open(_path_beside(database), timeout)
    return _files[database][1]


def _create_beside(database: str) -> None:
    """With the database's owner and mode, so that root does not shut the service's user out."""
    with suppress(OSError, AttributeError):  # It exists, or SQLite will say why it cannot.
        exists = os.path.exists(database)
        model = os.stat(database if exists else os.path.dirname(database))
        with open(database + _SUFFIX, "x") as file:
            os.fchmod(file.fileno(), model.st_mode & (0o666 if exists else 0o664))
            os.fchown(file.fileno(), model.st_uid if os.geteuid() == 0 else -1, model.st_gid)


def _open(path: str, timeout: float) -> Any:
    import sqlite3

    connection = sqlite3.Connection(  # Tracers wrap connect().
        path, timeout=timeout, isolation_level=None, check_same_thread=False
    )
    try:
        connection.executescript(_SET_UP)
    except BaseException:
        connection.close()
        raise
    return connection


def _close_files() -> None:
    while _files:
        _files.popitem()[1][1].close()


def _before_fork() -> None:
    _mutex().acquire()
    _close_files()


def _mutex() -> threading.RLock:
    return runtime().part(threading.RLock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _mutex().release())
