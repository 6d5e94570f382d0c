from collections.abc import Sequence
from typing import Any

from django_distlock._stores.database.connections import Connection, Pool, TimedOut
from django_distlock._stores.database.tables.base import unavailable
from django_distlock._stores.database.tables.sql import Result, SQLTable
from django_distlock.exceptions import LockUnavailable


class ServerTable(SQLTable):
    """The table that the app's migration makes, on a database server."""

    lost_race: tuple[object, ...]  # The error codes that mean only that another writer won.
    no_table: object
    connection_class = Connection

    def __init__(self, alias: str) -> None:
        super().__init__()
        self.pool = Pool(alias, self.connection_class)

    def code_of(self, error: Exception) -> object:
        raise NotImplementedError

    def execute(self, sql: str, values: Sequence[Any], timeout: float) -> Result:
        try:
            return Result(*self.pool.execute(sql, values, timeout))
        except LockUnavailable:
            raise
        except TimedOut as error:
            raise unavailable("did not answer in time", error) from error
        except Exception as error:  # Drivers, and backends that fetch credentials, share no root.
            code = self.code_of(error)
            if code in self.lost_race and not sql.startswith("SELECT"):
                return Result([], 0)
            if code == self.no_table:
                command = f"manage.py migrate --database {self.pool.alias}"
                raise unavailable(f"has no table for locks. Run `{command}`", error) from error
            raise unavailable("cannot be used for locks", error) from error

    def close(self) -> None:
        self.pool.close()
