"""A connection to PostgreSQL that prepares its statements, as planning one costs more than its run.

It does so in SQL, and not through the driver. The driver would send a statement and its commit as
two messages, and a client that was paused between them would keep a row locked.
"""

from collections.abc import Sequence
from typing import Any

from django_distlock._stores.database.connections import Connection

_MOST_VALUES = 11  # One row and one hand-off. Larger statements seldom come twice in one shape.

# A plan that is made while the table is empty must not scan it once it is large.
_SET_UP = "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan"


class PreparingConnection(Connection):
    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        self._calls: dict[str, str] = {}  # By statement: the EXECUTE that stands for it.
        # False behind a pooler, which would pass what we leave in a session to other clients.
        self.is_direct: bool | None = None

    def execute(self, sql: str, values: Sequence[Any]) -> tuple[Sequence[Any], int]:
        if self.is_direct is None:
            ((server_pid,),), _ = super().execute("SELECT pg_backend_pid()", [])
            self.is_direct = server_pid == self.driver.info.backend_pid
        if self.is_direct and 0 < len(values) <= _MOST_VALUES:
            sql = self._calls.get(sql) or self._prepare(sql, values)
        return super().execute(sql, values)

    def _prepare(self, sql: str, values: Sequence[Any]) -> str:
        name = f"distlock_{len(self._calls)}"
        types = ", ".join("text" if isinstance(value, str) else "bigint" for value in values)
        body = sql % tuple(f"${number + 1}" for number in range(len(values)))
        self._cursor.execute(f"{_SET_UP}; PREPARE {name} ({types}) AS {body}")
        return self._calls.setdefault(sql, f"EXECUTE {name} ({', '.join(['%s'] * len(values))})")
