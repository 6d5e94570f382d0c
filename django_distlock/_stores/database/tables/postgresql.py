from collections.abc import Iterable, Iterator, Sequence

from django.db import connections

from django_distlock._stores.base import Chore, Listener, OnHandoff
from django_distlock._stores.database import notifications
from django_distlock._stores.database.prepared import PreparingConnection
from django_distlock._stores.database.tables.base import (
    SMALL_STATE,
    SWEEP_SIZE,
    Change,
    Reading,
    Stored,
    Window,
)
from django_distlock._stores.database.tables.server import ServerTable
from django_distlock._stores.database.tables.sql import NAME, Statement, marks

_NO_RIGHT = "42501"


class PostgreSQLTable(ServerTable):
    clock = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
    lost_race = ("40001", "40P01")  # A serialization failure, and a deadlock.
    timed_out = ("57014",)
    out_of_patience = "55P03"
    no_table = "42P01"
    connection_class = PreparingConnection
    knows_who_listens = True

    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        # django-tenants' backend starts in the public schema, which has the shared apps' tables.
        backend = connections.create_connection(alias)
        if schema := getattr(backend, "schema_name", None):
            self.name = f"{backend.ops.quote_name(schema)}.{NAME}"

    def code_of(self, error: Exception) -> object:
        return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)

    def is_worth_redoing(self, sql: str, code: object) -> bool:
        if code == _NO_RIGHT and notifications.IS_LIT in sql:
            self.only_offers = True
            return True
        return super().is_worth_redoing(sql, code)

    def write(self, changes: Sequence[Change], window: Window, timeout: float) -> Iterator[Change]:
        if len(changes) == 1 and not changes[0].handoffs:  # The count of rows says enough.
            return super().write(changes, window, timeout)
        written = {row[0] for row in self.execute(*self._notifying(changes, window), timeout).rows}
        return (change for change in changes if change.key in written)

    def write_or_read(
        self, change: Change, window: Window, timeout: float
    ) -> tuple[Iterable[Change], Reading | None]:
        # Only a small row comes back: one that a paused client did not take would stay locked.
        write, values = self._notifying([change], window)
        sql = (
            f"WITH written AS ({write})"
            f" SELECT {self.clock}, done, version, state"
            f" FROM (SELECT count(*) AS done FROM written) AS outcome LEFT JOIN {self.name}"
            f" ON done = 0 AND digest = %s AND octet_length(state) < {SMALL_STATE}"
        )
        for now_us, done, version, state in self.execute(sql, [*values, change.key], timeout).rows:
            self.note_time(now_us)
            if done:
                return [change], None
            if version not in (None, change.old_version):  # Or its snapshot lacks the winner's.
                return [], (now_us, {change.key: Stored(version, state)})
        return [], None

    def sweep(self, timeout: float) -> int:
        sql = (
            f"DELETE FROM {self.name} WHERE digest = ANY(ARRAY(SELECT digest FROM {self.name}"
            f" WHERE keep_until < (SELECT {self.clock}) / 1000 ORDER BY keep_until"
            f" LIMIT {SWEEP_SIZE} FOR UPDATE SKIP LOCKED))"
        )
        return self.execute(sql, [], timeout).rowcount

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        return notifications.Listener(self.pool, process_id, on_handoff, on_change)

    def _notifying(self, changes: Sequence[Change], window: Window) -> Statement:
        """One statement for all, which also sends the hand-offs of the rows that it stores."""
        sql, values = self.statement(changes, window)
        remote = [
            (change.key, process_id, handoff)
            for change in changes
            for process_id, handoff in change.handoffs
            if process_id not in self.local_processes
        ]
        for process_id in {process_id for _, process_id, handoff in remote if not handoff.is_offer}:
            sql += f" AND {notifications.IS_LIT}"
            values.append(notifications.beacon(process_id))
        sql += " RETURNING digest"
        if remote:
            rows = ", ".join([f"({marks(3)})"] * len(remote))
            sql += (
                f", (SELECT count(pg_notify(channel, payload)) FROM (VALUES {rows})"
                " AS message (about, channel, payload) WHERE about = digest)"
            )
            for key, process_id, handoff in remote:
                values += [key, *notifications.message(process_id, handoff)]
        return sql, values
