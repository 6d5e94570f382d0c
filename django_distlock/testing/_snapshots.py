"""Saves a database's rows and the counters of its keys, and puts them back.

It compares every table, since triggers and cascades write to some that no statement names.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Protocol

from django_distlock.testing._errors import RaceError

# Refilling one table can change another, through a trigger or a cascade.
_PASSES = 10
_SQLITE_BUSY_OR_LOCKED = (5, 6)

Rows = dict[str, list[Any]]


class Snapshot(Protocol):
    def restore(self) -> None: ...

    def close(self) -> None: ...


def query(connection: Any, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    """On the driver's own cursor, so it is no step, and no wrapper of Django's hears of it."""
    with connection.wrap_database_errors, closing(_cursor(connection)) as cursor:
        cursor.execute(sql, *([parameters] if parameters else []))
        return list(cursor.fetchall()) if cursor.description else []


def _cursor(connection: Any) -> Any:
    connection.ensure_connection()
    return connection.connection.cursor()


class _SQLite:
    def __init__(self, connection: Any) -> None:
        connection.ensure_connection()
        self._live = connection.connection
        self._copy = connection.Database.connect(":memory:", check_same_thread=False)
        self._live.backup(self._copy)

    def restore(self) -> None:
        self._copy.backup(self._live, progress=self._refuse_to_wait)

    def close(self) -> None:
        self._copy.close()

    def _refuse_to_wait(self, status: int, *pages: int) -> None:
        if status in _SQLITE_BUSY_OR_LOCKED:
            raise RaceError("race cannot put SQLite back while a cursor or transaction is open.")


class _Server:
    TABLES: str  # Gives each table's quoted name, with those of the columns that can be written.
    COUNTERS: str

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._columns = dict(self._query(self.TABLES))
        self._prepare()
        self._rows, self._counters = self._read(), dict(self._query(self.COUNTERS))

    def restore(self) -> None:
        for _ in range(_PASSES):
            now = self._read()
            changed = [t for t in self._columns if _differ(now.get(t, []), self._rows.get(t, []))]
            if not changed:
                break
            for table in changed:
                self._refill(table, self._rows.get(table, []))
        else:
            raise RaceError(f"race cannot put back {', '.join(changed)}, which a trigger changes.")
        self._query("COMMIT")
        for name, value in self._query(self.COUNTERS):
            if self._counters.get(name, value) != value:
                self._rewind(name, self._counters[name])

    def close(self) -> None:
        pass

    def _prepare(self) -> None:
        pass

    def _read(self) -> Rows:
        raise NotImplementedError

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        return query(self._connection, sql, parameters)

    def _refill(self, table: str, rows: list[Any]) -> None:
        raise NotImplementedError

    def _rewind(self, counter: str, value: int | None) -> None:
        raise NotImplementedError


class _PostgreSQL(_Server):
    """Every schema, as tenants have their own, but not the tables of extensions."""

    TABLES = """
        SELECT format('%I.%I', nspname, relname), string_agg(quote_ident(attname), ', ')
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE relkind = 'r' AND nspname !~ '^(pg_|information_schema$)'
        AND has_table_privilege(pg_class.oid, 'DELETE')
        AND has_schema_privilege(relnamespace, 'USAGE')
        AND pg_class.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
        AND attnum > 0 AND NOT attisdropped AND attgenerated = '' GROUP BY 1 ORDER BY 1
    """
    COUNTERS = "SELECT format('%I.%I', schemaname, sequencename), last_value FROM pg_sequences"

    def restore(self) -> None:
        self._query(  # Where it is allowed, triggers stand aside.
            "BEGIN; SET CONSTRAINTS ALL DEFERRED; SET LOCAL synchronous_commit = off;"
            " SELECT set_config('session_replication_role', 'replica', true)"
            " WHERE current_setting('is_superuser') = 'on'"
        )
        super().restore()

    def _prepare(self) -> None:
        """Planning costs more than reading. As text, any type comes back exactly."""
        reads = [
            f"SELECT {n}, array_agg((whole.*)::text) FROM ONLY {table} whole"
            for n, table in enumerate(self._columns)
        ]
        union = " UNION ALL ".join(reads) or "SELECT 0, NULL"
        self._query(f"SET jit = off; PREPARE race_read AS {union}")

    def _read(self) -> Rows:
        tables = list(self._columns)
        return {tables[n]: rows for n, rows in self._query("EXECUTE race_read") if rows}

    def _refill(self, table: str, rows: list[Any]) -> None:
        self._query(f"DELETE FROM ONLY {table}")
        if rows:
            self._query(
                f"INSERT INTO {table} ({self._columns[table]}) OVERRIDING SYSTEM VALUE"
                f" SELECT {self._columns[table]} FROM unnest(%s::text[]::{table}[])",
                rows,
            )

    def _rewind(self, counter: str, value: int | None) -> None:
        self._query(
            "SELECT setval(seqrelid, coalesce(%s, seqstart), %s) FROM pg_sequence"
            " WHERE seqrelid = %s::regclass",
            *(value, value is not None, counter),
        )


class _MySQL(_Server):
    TABLES = """
        SELECT CONCAT('`', table_name, '`'), GROUP_CONCAT(CONCAT('`', column_name, '`'))
        FROM information_schema.columns
        WHERE table_schema = DATABASE() AND COALESCE(generation_expression, '') = ''
        AND table_name IN (
            SELECT table_name FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'
        ) GROUP BY table_name ORDER BY 1
    """
    COUNTERS = """
        SELECT CONCAT('`', table_name, '`'), auto_increment FROM information_schema.tables
        WHERE table_schema = DATABASE()
    """

    def __init__(self, connection: Any) -> None:
        query(
            connection,
            "SET foreign_key_checks = 0, group_concat_max_len = 1000000,"
            " sql_mode = 'NO_AUTO_VALUE_ON_ZERO' /*!80003 , information_schema_stats_expiry = 0 */",
        )
        super().__init__(connection)

    def _read(self) -> Rows:
        """Most of a test database's tables are empty, which one statement finds out."""
        tables = list(self._columns)
        probes = (f"(SELECT {n} FROM {table} LIMIT 1)" for n, table in enumerate(tables))
        in_use = [tables[n] for (n,) in self._query(" UNION ALL ".join(probes))] if tables else []
        return {t: self._query(f"SELECT {self._columns[t]} FROM {t}") for t in in_use}

    def _refill(self, table: str, rows: list[Any]) -> None:
        # InnoDB would lock the gaps beside deleted rows until it purged them, at a time of its own.
        self._query(f"TRUNCATE {table}")
        if rows:
            values = ", ".join(["%s"] * len(rows[0]))
            with closing(_cursor(self._connection)) as cursor:
                insert = f"INSERT INTO {table} ({self._columns[table]}) VALUES ({values})"
                cursor.executemany(insert, rows)

    def _rewind(self, counter: str, value: int | None) -> None:
        self._query(f"ALTER TABLE {counter} AUTO_INCREMENT = {value}")


def _differ(rows: list[Any], others: list[Any]) -> bool:
    return rows != others and Counter(rows) != Counter(others)


SNAPSHOTS: dict[str, Callable[[Any], Snapshot]] = {
    "mysql": _MySQL,
    "postgresql": _PostgreSQL,
    "sqlite": _SQLite,
}
