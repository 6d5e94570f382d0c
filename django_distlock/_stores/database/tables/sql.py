"""The statements that every database understands. Each is a transaction of its own."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django_distlock._stores.database.tables.base import SWEEP_SIZE, Change, Stored, Table

NAME = "django_distlock_lockrow"
COLUMNS = ("digest", "version", "state", "listing", "held_until", "keep_until")
_ASSIGNMENTS = ", ".join(f"{column} = %s" for column in COLUMNS[1:])


class Result(NamedTuple):
    rows: Sequence[Any]
    rowcount: int


def marks(count: int) -> str:
    return ", ".join(["%s"] * count)


class SQLTable(Table):
    name = NAME
    clock: str  # An expression for the time in microseconds.
    insert_if_absent: str

    def execute(self, sql: str, values: Sequence[Any], timeout: float) -> Result:
        raise NotImplementedError

    def read(self, keys: Sequence[str], timeout: float) -> tuple[int, dict[str, Stored]]:
        sql = (
            f"SELECT {self.clock}, digest, version, state FROM (SELECT 1) AS always"
            f" LEFT JOIN {self.name} ON digest IN ({marks(len(keys))})"
        )
        rows = self.execute(sql, keys, timeout).rows
        return rows[0][0], {key: Stored(version, state) for _, key, version, state in rows if key}

    def write(self, changes: Sequence[Change], before_us: int, timeout: float) -> Iterator[Change]:
        for change in changes:
            statement = self.update if change.old_version else self.insert
            if self.execute(*statement(change, before_us), timeout).rowcount:
                yield change

    def update(self, change: Change, before_us: int) -> tuple[str, list[Any]]:
        sql = (
            f"UPDATE {self.name} SET {_ASSIGNMENTS}"
            f" WHERE digest = %s AND version = %s AND {self.clock} < %s"
        )
        return sql, [*change[1:6], change.key, change.old_version, before_us]

    def insert(self, change: Change, before_us: int) -> tuple[str, list[Any]]:
        sql = (
            f"{self.insert_if_absent} INTO {self.name} ({', '.join(COLUMNS)})"
            f" SELECT {marks(len(COLUMNS))} FROM (SELECT 1) AS always WHERE {self.clock} < %s"
        )
        return sql, [*change[:6], before_us]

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
