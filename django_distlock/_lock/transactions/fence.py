"""The fence: a row per name that says which lease may commit.

A holder stamps the row before it reads, and confirms the stamp before it commits. Whoever
stamps later therefore either makes the earlier holder roll back, or waits for its commit and
reads what it wrote. Tokens only decide who wins, so that a stale holder cannot undo a live one.
"""

from hashlib import sha256

from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock._lock.transactions.hooks import hooks_of, in_transaction
from django_distlock._support.text import encode
from django_distlock.exceptions import LockError

# Plain SQL, because the ORM has no conditional upsert and would triple the cost of each entry.
TABLE = "django_distlock_fence"
_INSERT = f"INSERT INTO {TABLE} (digest, token, owner) VALUES (%s, %s, %s)"
_IF_HIGHER = (
    "ON CONFLICT (digest) DO UPDATE SET token = excluded.token, owner = excluded.owner"
    f" WHERE {TABLE}.token < excluded.token OR {TABLE}.owner = excluded.owner"
)
_UPSERT = f"{_INSERT} {_IF_HIGHER}"
# A stamp that commits alone need not wait for the disk: any commit that relies on it comes later
# in the log, and flushes it. The setting ends with the statement's own transaction.
_POSTGRES_UPSERT_UNFLUSHED = (
    f"INSERT INTO {TABLE} (digest, token, owner) SELECT %s, %s, %s"
    f" WHERE set_config('synchronous_commit', 'off', true) = 'off' {_IF_HIGHER}"
)
# INSERT IGNORE would take a shared row lock, and two stampers would deadlock on upgrading it.
_MYSQL_ENSURE = f"{_INSERT} ON DUPLICATE KEY UPDATE token = token"
_MYSQL_UPDATE = (
    f"UPDATE {TABLE} SET token = %s, owner = %s WHERE digest = %s AND (token < %s OR owner = %s)"
)
_CONFIRM = f"UPDATE {TABLE} SET token = token WHERE digest = %s AND owner = %s"
_STORED_TOKEN = f"SELECT token FROM {TABLE} WHERE digest = %s"


def digest_of(name: str) -> str:
    return sha256(encode(name)).hexdigest()


def stamp(connection: BaseDatabaseWrapper, name: str, token: int, owner: str) -> int | None:
    """Return None, or the stored token that refused the stamp."""
    digest = digest_of(name)
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":
            cursor.execute(_MYSQL_ENSURE, [digest, token, owner])
            cursor.execute(_MYSQL_UPDATE, [token, owner, digest, token, owner])
        elif connection.vendor == "postgresql" and connection.autocommit:
            cursor.execute(_POSTGRES_UPSERT_UNFLUSHED, [digest, token, owner])
        else:
            cursor.execute(_UPSERT, [digest, token, owner])
        if cursor.rowcount == 1:
            return None
        cursor.execute(_STORED_TOKEN, [digest])
        row = cursor.fetchone()
        return row[0] if row else token


def confirm(connection: BaseDatabaseWrapper, name: str, owner: str) -> bool:
    """Whether the stamp is still this owner's. If so, the row stays locked until the commit."""
    with connection.cursor() as cursor:
        cursor.execute(_CONFIRM, [digest_of(name), owner])
        return bool(cursor.rowcount == 1)


def require_current_snapshot(connection: BaseDatabaseWrapper) -> None:
    """InnoDB would serve the block an older snapshot, and yet let it write the current row."""
    if connection.vendor != "mysql" or not in_transaction(connection):
        return
    mariadb = getattr(connection, "mysql_is_mariadb", False)
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@tx_isolation" if mariadb else "SELECT @@transaction_isolation")
        if cursor.fetchone()[0] == "REPEATABLE-READ" or hooks_of(connection).has_old_snapshot:
            raise LockError(
                "A lock cannot protect rows in a MySQL transaction that is already open at "
                "REPEATABLE READ, since it may read an old snapshot. Take the lock before the "
                "transaction, or use READ COMMITTED, which is Django's default."
            )
