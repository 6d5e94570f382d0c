from collections.abc import Sequence
from typing import Any

from django_distlock._stores.base import Chore
from django_distlock._stores.database.connections import Connection, Result
from django_distlock._stores.database.pool import Pool, TimedOut
from django_distlock._stores.database.tables.base import unavailable
from django_distlock._stores.database.tables.sql import SQLTable
from django_distlock._support.clock import monotonic
from django_distlock.exceptions import LockUnavailable


class ServerTable(SQLTable):
    """The table that the app's migration makes, on a database server."""

    lost_race: tuple[object, ...]  # The error codes that mean only that another writer won.
    timed_out: tuple[object, ...]
    out_of_patience: object  # The server would wait no longer for a lock, though we would.
    no_table: object
    connection_class: type[Connection]

    def __init__(self, alias: str) -> None:
        super().__init__()
        harmless = (*self.lost_race, *self.timed_out, self.out_of_patience)
        self.pool = Pool(
            alias, self.connection_class, lambda error: self.code_of(error) in harmless
        )

    def code_of(self, error: Exception) -> object:
        raise NotImplementedError

    def is_worth_redoing(self, sql: str, code: object) -> bool:
        """Whether that error only means that a write must be worked out again."""
        return code in self.lost_race and not sql.startswith("SELECT")

    def execute(
        self, sql: str, values: Sequence[Any], timeout: float, meanwhile: Chore | None = None
    ) -> Result:
        give_up_at = monotonic() + timeout
        while True:
            try:
                return self.pool.execute(sql, values, timeout, meanwhile)
            except LockUnavailable:
                raise
            except Exception as error:  # Drivers and backends share no root.
                code = self.code_of(error)
                if self.is_worth_redoing(sql, code):
                    return Result([], 0)
                timeout, meanwhile = give_up_at - monotonic(), None
                if code != self.out_of_patience or timeout <= 0:
                    raise unavailable(self._problem(error, code), error) from error

    def close(self) -> None:
        self.pool.close()

    def _problem(self, error: Exception, code: object) -> str:
        if isinstance(error, TimedOut) or code in (*self.timed_out, self.out_of_patience):
            return "did not answer in time"
        if code == self.no_table:
            return f"has no table for locks. Run `manage.py migrate --database {self.pool.alias}`"
        return "cannot be used for locks"
