"""Lets ``distlock run`` guard a project's first ``migrate``, which would make the locks' table."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from django_distlock._conf import get_config
from django_distlock.exceptions import LockUnavailable
from django_distlock.models import LockRow

_MIGRATION = ("django_distlock", "0002_once_waiting_calls_and_lock_rows")
_ADVISORY_KEY = int.from_bytes(b"distlock")
_A_YEAR = 365 * 24 * 3600  # MariaDB has no endless wait.


def create_lock_table() -> None:
    """Apply this app's migrations as far as that table, if locks need it and it is missing."""
    alias = get_config().database or ""
    if alias not in connections or connections[alias].vendor not in ("postgresql", "mysql"):
        return
    connection = connections[alias]
    was_open = connection.connection is not None
    try:
        if not _is_ready(connection):
            with _alone(connection):
                if not _has_table(connection):
                    _migrate(connection)
    except Error as error:
        raise LockUnavailable(f"The database cannot be made ready for locks: {error}") from error
    finally:
        if not was_open:
            connection.close()


def _is_ready(connection: BaseDatabaseWrapper) -> bool:
    if connection.vendor == "postgresql":  # Where a role for locks may be refused the record.
        return _has_table(connection)
    # On MySQL the table is there before its migration is over, so only the record can tell.
    return _MIGRATION in MigrationRecorder(connection).applied_migrations()


def _has_table(connection: BaseDatabaseWrapper) -> bool:
    return LockRow._meta.db_table in connection.introspection.table_names()


def _migrate(connection: BaseDatabaseWrapper) -> None:
    executor = MigrationExecutor(connection)
    if _MIGRATION in executor.loader.graph.nodes.keys() - executor.loader.applied_migrations:
        executor.migrate([_MIGRATION])


@contextmanager
def _alone(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """The server's own lock, which needs no table."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with transaction.atomic(connection.alias):  # So that it works behind a pooler.
                cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_ADVISORY_KEY])
                yield
        else:
            cursor.execute("SELECT GET_LOCK('django_distlock', %s)", [_A_YEAR])
            try:
                yield
            finally:
                cursor.execute("SELECT RELEASE_LOCK('django_distlock')")
