from collections.abc import Iterator, Sequence
from typing import Any

from django.db import connections

from django_distlock._stores.base import Chore, Listener, OnHandoff
from django_distlock._stores.database import notifications
from django_distlock._stores.database.prepared import PreparingConnection
from django_distlock._stores.database.tables.base import SWEEP_SIZE, Change
from django_distlock._stores.database.tables.server import ServerTable
from django_distlock._stores.database.tables.sql import COLUMNS, NAME, marks

# A crash may count as a wipe, so no write waits for the disk. The setting ends with the statement.
_UNHURRIED = "set_config('synchronous_commit', 'off', true)"
_NEW_VALUES = ", ".join(f"{column} = excluded.{column}" for column in COLUMNS[1:])


class PostgreSQLTable(ServerTable):
    clock = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
    lost_race = ("40001", "40P01")  # A serialization failure, and a deadlock.
    no_table = "42P01"
    connection_class = PreparingConnection

    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        # django-tenants' backend starts in the public schema, which has the shared apps' tables.
        backend = connections.create_connection(alias)
        if schema := getattr(backend, "schema_name", None):
            self.name = f"{backend.ops.quote_name(schema)}.{NAME}"

    def code_of(self, error: Exception) -> object:
        return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)

    def write(self, changes: Sequence[Change], before_us: int, timeout: float) -> Iterator[Change]:
        """One statement for all, which also sends the hand-offs of the rows that it stores."""
        if len(changes) == 1 and changes[0].old_version:  # If it loses, it has locked nothing.
            sql, values = self.update(changes[0], before_us)
        else:
            sql, values = self._upsert(changes, before_us)
        sql += f" RETURNING digest, {_UNHURRIED}"
        if messages := [
            (change.key, *notifications.message(process_id, handoff))
            for change in changes
            for process_id, handoff in change.handoffs
            if process_id not in self.local_processes
        ]:
            rows = ", ".join([f"({marks(3)})"] * len(messages))
            sql += (
                f", (SELECT count(pg_notify(channel, payload)) FROM (VALUES {rows})"
                " AS message (about, channel, payload) WHERE about = digest)"
            )
            values += [value for message in messages for value in message]
        written = {row[0] for row in self.execute(sql, values, timeout).rows}
        return (change for change in changes if change.key in written)

    def sweep(self, timeout: float) -> int:
        sql = (
            f"DELETE FROM {self.name} WHERE digest = ANY(ARRAY(SELECT digest FROM {self.name}"
            f" WHERE keep_until < (SELECT {self.clock}) / 1000 ORDER BY keep_until"
            f" LIMIT {SWEEP_SIZE} FOR UPDATE SKIP LOCKED)) RETURNING {_UNHURRIED}"
        )
        return self.execute(sql, [], timeout).rowcount

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        return notifications.Listener(self.pool, process_id, on_handoff, on_change)

    def _upsert(self, changes: Sequence[Change], before_us: int) -> tuple[str, list[Any]]:
        """It locks rows in the order of their keys. It locks, and so logs, even those it loses."""
        rows = ", ".join([f"({marks(len(COLUMNS))})"] * len(changes))
        sql = (
            f"INSERT INTO {self.name} AS stored ({', '.join(COLUMNS)})"
            f" SELECT * FROM (VALUES {rows}) AS fresh"
            f" WHERE {self.clock} < %s AND {_UNHURRIED} = 'off'"
            f" ON CONFLICT (digest) DO UPDATE SET {_NEW_VALUES}"
            f" WHERE stored.version IN ({marks(len(changes))})"
        )
        values = [value for change in sorted(changes) for value in change[:6]]
        return sql, [*values, before_us, *(change.old_version for change in changes)]
