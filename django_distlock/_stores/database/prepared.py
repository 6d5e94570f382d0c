"""A connection to PostgreSQL that prepares its statements, as planning one costs more than its run.

It does so in SQL, and not through the driver. The driver would send a statement and its commit as
two messages, and a client that was paused between them would keep a row locked.
"""

import selectors
from collections.abc import Sequence
from typing import Any

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Connection, Result
from django_distlock._stores.database.tables.base import TIMEOUT

_MOST_VALUES = 14  # One row and one hand-off. Larger statements seldom come twice in one shape.
_SERVERS_SHARE = 0.9  # Of a timeout. A server that gives up first leaves the connection usable.
_INTEGER_TYPES = (20, 23)

# A plan that is made while the table is empty must not scan it once it is large.
_SET_UP = "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan"


class PreparingConnection(Connection):
    lingers = 0.25

    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        is_psycopg3 = hasattr(self.driver, "pgconn")
        self._send = (_Libpq if is_psycopg3 else _Psycopg2)(self.driver).send
        self._calls: dict[str, str] = {}  # By statement: the EXECUTE that stands for it.
        # False behind a pooler, which would pass what we leave in a session to other clients.
        self.is_direct: bool | None = None

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        if self.is_direct is None:
            ((server_pid,),) = self._send("SELECT pg_backend_pid()", [], None).rows
            self.is_direct = server_pid == self.driver.info.backend_pid
        if self.is_direct and 0 < len(values) <= _MOST_VALUES:
            sql = self._calls.get(sql) or self._prepare(sql, values, timeout)
        if timeout != TIMEOUT or not self._calls:  # Otherwise the set-up has seen to it.
            sql = _settings("LOCAL", timeout) + sql
        return self._send(sql, values, meanwhile)

    def _prepare(self, sql: str, values: Sequence[Any], timeout: float) -> str:
        name = f"distlock_{len(self._calls)}"
        types = ", ".join("text" if isinstance(value, str) else "bigint" for value in values)
        body = sql % tuple(f"${number + 1}" for number in range(len(values)))
        settings = _settings("SESSION", TIMEOUT) + _settings("LOCAL", timeout)
        self._send(f"{settings}{_SET_UP}; PREPARE {name} ({types}) AS {body}", [], None)
        return self._calls.setdefault(sql, f"EXECUTE {name} ({', '.join(['%s'] * len(values))})")


def _settings(scope: str, timeout: float) -> str:
    """A crash may count as a wipe, so no write waits for the disk."""
    limit_ms = int(timeout * _SERVERS_SHARE * 1000) + 1
    return f"SET {scope} statement_timeout = {limit_ms}; SET {scope} synchronous_commit = off; "


class _Psycopg2:
    def __init__(self, driver: Any) -> None:
        # Not the connection's own kind of cursor, which may be a tracer's.
        from psycopg2.extensions import cursor  # type: ignore[import-untyped]

        self._cursor = cursor(driver)

    def send(self, sql: str, values: Sequence[Any], meanwhile: Chore | None) -> Result:
        self._cursor.execute(sql, values)
        rows = self._cursor.fetchall() if self._cursor.description else ()
        return Result(rows, self._cursor.rowcount)


class _Libpq:
    """psycopg's lower layer. Its cursors take as long as the server does, and tracers wrap them."""

    def __init__(self, driver: Any) -> None:
        from psycopg import errors, pq

        self._pgconn = driver.pgconn
        self._escape = pq.Escaping(self._pgconn).escape_literal
        self._failed, self._error_from = pq.ExecStatus.FATAL_ERROR, errors.error_from_result
        self._fileno = driver.fileno()
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._fileno, selectors.EVENT_READ)

    def send(self, sql: str, values: Sequence[Any], meanwhile: Chore | None) -> Result:
        pgconn, escape = self._pgconn, self._escape
        literals = [escape(each.encode()) if type(each) is str else b"%d" % each for each in values]
        pgconn.send_query(sql.encode() % tuple(literals))
        while pgconn.flush():
            self._selector.modify(self._fileno, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._receive()
            self._selector.modify(self._fileno, selectors.EVENT_READ)
        if meanwhile:
            meanwhile()
        results = list(iter(self._next_result, None))
        for result in results:
            if result.status == self._failed:
                raise self._error_from(result)
        columns = [
            (column, int if result.ftype(column) in _INTEGER_TYPES else bytes.decode)
            for column in range(result.nfields)
        ]
        rows = [
            [(text := result.get_value(row, at)) and read(text) for at, read in columns]
            for row in range(result.ntuples)
        ]
        return Result(rows, result.command_tuples or 0)

    def _next_result(self) -> Any:
        while self._pgconn.is_busy():
            self._receive()
        return self._pgconn.get_result()

    def _receive(self) -> None:
        self._selector.select()
        self._pgconn.consume_input()
