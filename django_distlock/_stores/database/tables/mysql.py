from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Connection, Result
from django_distlock._stores.database.tables.base import Change, Window
from django_distlock._stores.database.tables.server import ServerTable
from django_distlock._stores.database.tables.sql import COLUMNS, Statement

_DUPLICATE_KEY, _DEADLOCK, _CHANGED_SINCE_READ, _OUT_OF_RANGE = 1062, 1213, 1020, 1690
_LONGEST_BATCH = 1_000_000  # In characters of state, well within any max_allowed_packet.

_FIRST_ROW = "SELECT " + ", ".join(f"%s AS {column}" for column in COLUMNS)
_NEXT_ROW = " UNION ALL SELECT " + ", ".join(["%s"] * len(COLUMNS))


class MySQLConnection(Connection):
    lingers = 2.25  # InnoDB may look for waits that have timed out only once a second.
    _cursor: Any = None

    def find_socket(self) -> int:
        """Of the three drivers, only mysqlclient has a public way to it."""
        if hasattr(self.driver, "_socket"):  # Connector/Python
            self.driver._socket.sock.settimeout(None)
            return int(self.driver._socket.sock.fileno())
        return int(getattr(self.driver, "_sock", self.driver).fileno())

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        if not (cursor := self._cursor):
            self._cursor = cursor = self.driver.cursor()
            cursor.execute("SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1")
        cursor.execute(sql, tuple(values))
        return Result(cursor.fetchall() if sql.startswith("SELECT") else (), cursor.rowcount)


class MySQLTable(ServerTable):
    clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    lost_race = (_DUPLICATE_KEY, _DEADLOCK, _CHANGED_SINCE_READ, _OUT_OF_RANGE)
    timed_out = ()
    out_of_patience = 1205
    no_table = 1146
    connection_class = MySQLConnection

    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        with suppress(ImportError):  # mysqlclient would import these in the thread that connects.
            from MySQLdb import connections, cursors  # noqa: F401

    def code_of(self, error: Exception) -> object:
        return error.args[0] if error.args else None

    def write(self, changes: Sequence[Change], window: Window, timeout: float) -> Iterator[Change]:
        """Each statement waits for the disk. So one stores all, or else each half tries again."""
        fits = sum(len(change.state) for change in changes) < _LONGEST_BATCH
        if len(changes) == 1:
            yield from super().write(changes, window, timeout)
        elif fits and self.execute(*self.upsert(changes, window), timeout).rowcount:
            yield from changes
        else:
            yield from self.write(changes[::2], window, timeout)
            yield from self.write(changes[1::2], window, timeout)

    def upsert(self, changes: Sequence[Change], window: Window) -> Statement:
        """The count of rows cannot tell an insert from a refusal, so a refusal is an overflow."""
        condition, expected = self.is_as_expected(changes)
        rest = ", ".join(f"{self.name}.{column} = fresh.{column}" for column in COLUMNS[2:])
        version = f"{self.name}.version"
        sql = (
            f"INSERT INTO {self.name} ({', '.join(COLUMNS)})"
            f" SELECT * FROM ({_FIRST_ROW}{_NEXT_ROW * (len(changes) - 1)}) AS fresh"
            f" WHERE {self.clock} BETWEEN %s AND %s ON DUPLICATE KEY UPDATE"
            f" {version} = IF({condition}, fresh.version, ~0 + {version}), {rest}"
        )
        values = [value for change in sorted(changes) for value in change[:6]]
        return sql, [*values, *window, *expected]
