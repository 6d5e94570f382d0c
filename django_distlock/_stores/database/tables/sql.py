"""The statements that every database understands. Each is a transaction of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Result
from django_distlock._stores.database.tables.base import (
    ABSENT,
    SWEEP_SIZE,
    Change,
    Reading,
    Stored,
    Table,
    Window,
)
from django_distlock._support.clock import monotonic

NAME = "django_distlock_lockrow"
COLUMNS = ("digest", "version", "state", "listing", "held_until", "keep_until")
_ASSIGNMENTS = ", ".join(f"{column} = %s" for column in COLUMNS[1:])
_NEW_VALUES = ", ".join(f"{column} = excluded.{column}" for column in COLUMNS[1:])

# A state begins with its last token. Texts of 16 digits compare as their numbers do.
_IS_IDLE = f"{NAME}.state LIKE '[{'_' * 16},null,[]]' AND SUBSTR({NAME}.state, 2, 16) < %s"

Statement = tuple[str, list[Any]]


def marks(count: int) -> str:
    return ", ".join(["%s"] * count)


class SQLTable(Table):
    name = NAME
    clock: str  # An expression for the time in microseconds.
    clock_error_us = 0  # How far it may round up.
    _clock_ahead_us: int | None = None  # Of ours, at least, when it was last read.

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        raise NotImplementedError

    def read(self, keys: Sequence[str], timeout: float, meanwhile: Chore | None = None) -> Reading:
        sql = (
            f"SELECT {self.clock}, digest, version, state FROM (SELECT 1) AS always"
            f" LEFT JOIN {self.name} ON digest IN ({marks(len(keys))})"
        )
        rows = self.execute(sql, keys, timeout, meanwhile).rows
        if not meanwhile:
            self.note_time(rows[0][0])
        return rows[0][0], {key: Stored(version, state) for _, key, version, state in rows if key}

    def note_time(self, now_us: int) -> None:
        self._clock_ahead_us = now_us - self.clock_error_us - int(monotonic() * 1e6)

    def guess_time(self) -> int | None:
        ahead = self._clock_ahead_us
        return None if ahead is None else int(monotonic() * 1e6) + ahead

    def write(self, changes: Sequence[Change], window: Window, timeout: float) -> Iterator[Change]:
        for change in changes:
            if self.execute(*self.statement([change], window), timeout).rowcount:
                yield change

    def statement(self, changes: Sequence[Change], window: Window) -> Statement:
        if len(changes) > 1 or (change := changes[0]).may_be_new:
            return self.upsert(changes, window)
        condition, expected = self.is_as_expected(changes)
        sql = (
            f"UPDATE {self.name} SET {_ASSIGNMENTS} WHERE digest = %s AND {condition}"
            f" AND {self.clock} BETWEEN %s AND %s"
        )
        return sql, [*change[1:6], change.key, *expected, *window]

    def upsert(self, changes: Sequence[Change], window: Window) -> Statement:
        """It locks rows in the order of their keys, even those that it leaves as they are."""
        rows = ", ".join([f"({marks(len(COLUMNS))})"] * len(changes))
        condition, expected = self.is_as_expected(changes)
        sql = (
            f"INSERT INTO {self.name} ({', '.join(COLUMNS)}) SELECT * FROM (VALUES {rows}) AS fresh"
            f" WHERE {self.clock} BETWEEN %s AND %s"
            f" ON CONFLICT (digest) DO UPDATE SET {_NEW_VALUES} WHERE {condition}"
        )
        values = [value for change in sorted(changes) for value in change[:6]]
        return sql, [*values, *window, *expected]

    def is_as_expected(self, changes: Sequence[Change]) -> Statement:
        if changes[0].old_version < ABSENT:
            return _IS_IDLE, [str(changes[0].now_us)]
        if len(changes) == 1:
            return f"{NAME}.version = %s", [changes[0].old_version]
        return f"{NAME}.version IN ({marks(len(changes))})", [each.old_version for each in changes]

    def listings(self, timeout: float) -> list[str]:
        sql = f"SELECT listing FROM {self.name} WHERE held_until > (SELECT {self.clock}) / 1000"
        return [listing for (listing,) in self.execute(sql, [], timeout).rows]

    def sweep(self, timeout: float) -> int:
        # By key, so that it locks rows in the order in which a write does.
        unused = f"FROM {self.name} WHERE keep_until < (SELECT {self.clock}) / 1000"
        rows = self.execute(f"SELECT digest {unused} LIMIT {SWEEP_SIZE}", [], timeout).rows
        if keys := [key for (key,) in rows]:
            self.execute(f"DELETE {unused} AND digest IN ({marks(len(keys))})", keys, timeout)
        return len(keys)
