"""Runs work in a fenced transaction that also stores its result, unless a result is stored.

The record and the work commit together, and the record's key is unique. So the work is stored
once whatever happens to the lock, which is there to make a repeat wait rather than fail.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.db import DEFAULT_DB_ALIAS, DatabaseError, IntegrityError, connections, transaction
from django.db.models import Q

from django_distlock._lock import AdapterLock
from django_distlock._lock.names import name_of
from django_distlock._lock.options import LONGEST_NOTE, Default, distlock_options
from django_distlock._lock.scopes import current_scope, current_tenant, final_names
from django_distlock._support.database_time import DatabaseNow
from django_distlock._support.durations import Duration, seconds
from django_distlock.exceptions import LockBusy, LockError, LockLost
from django_distlock.models import OnceRecord
from django_distlock.once._rollbacks import refusing_hidden_rollback

KEEP = timedelta(days=30)
# A deadlock, and a row that has changed since the transaction's snapshot.
_POSTGRESQL_CONFLICTS = ("40P01", "40001")
_MYSQL_CONFLICTS = ((1213,), (1020,))

# The digest and the database of each record whose work this caller is inside.
_running: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("distlock_once_running", default=())


class Rules:
    def __init__(self, keep: Duration, using: str | None, wait: Duration | Default | None) -> None:
        self.lock = distlock_options(atomic=True, using=using, wait=wait)
        self.keep, self.using = timedelta(seconds=seconds("keep", keep)), using or DEFAULT_DB_ALIAS


def require_plain_function(decorator: str, function: Any) -> None:
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"{decorator} decorates a function or a method, not {function!r}.")
    inner = inspect.unwrap(function)
    if iscoroutinefunction(function) or inspect.isasyncgenfunction(inner):
        raise TypeError(
            f"{decorator} needs a synchronous function, as Django's transactions do. "
            "Call that from async code through sync_to_async."
        )
    if inspect.isgeneratorfunction(inner):
        raise TypeError(f"{decorator} cannot decorate a generator, which would run too late.")


def site_of(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def digest_of(*parts: Any) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()


class Record:
    """One key's result, for the current tenant. Its name and its digest are a stored format.

    A result under one of ``other_keys`` answers too.
    """

    def __init__(
        self, kind: str, key: str, rules: Rules, function: str = "", other_keys: Sequence[str] = ()
    ) -> None:
        self.function = function  # Once a result has been read, the function that stored it.
        self._kind, self._tenant, self._rules = kind, current_tenant(), rules
        keys = [key, *other_keys]
        self._digests = [digest_of(self._tenant, kind, each) for each in keys]
        self._copies: list[str] = []
        self._rows = OnceRecord.objects.using(rules.using)
        self._has_expired = self._is_nested = False
        # Without SCOPE, nothing else keeps one tenant from waiting for another.
        prefix = kind if self._tenant == current_scope() else f"{kind}:{self._tenant}"
        self._names = final_names(sorted(name_of(f"{prefix}:{each}") for each in keys), scoped=True)

    def read_or_run(self, work: Callable[[], str | None], site: str, note: str = "") -> str | None:
        """The stored result, or else that of ``work``. If that is None, it is rolled back."""
        if self._digests[0] in dict(_running.get()):
            raise LockError(
                f"{self._names[0]!r} is being run by this caller. Give each its own key."
            )
        if (stored := self._read()) is not None:  # So a repeat needs no lock, and no store.
            return stored
        self._is_nested = not transaction.get_autocommit(self._rules.using)
        options = replace(self._rules.lock, note=note[:LONGEST_NOTE])
        with AdapterLock(self._names, options, site):
            return self._read_or_run_under_lock(work)

    def copy_to(self, keys: Sequence[str]) -> None:
        """Store the running work's result under these keys too, where they have none."""
        self._copies = [digest_of(self._tenant, self._kind, each) for each in keys]

    def is_running_here(self) -> bool:
        return (self._digests[0], self._rules.using) in _running.get()

    def is_refused_by(self, error: LockBusy) -> bool:
        return error.name in self._names

    def _read_or_run_under_lock(self, work: Callable[[], str | None]) -> str | None:
        if (stored := self._read()) is not None:
            return stored
        using = self._rules.using
        token = _running.set((*_running.get(), (self._digests[0], using)))
        try:
            with refusing_hidden_rollback(using):
                if (result := work()) is None:
                    transaction.set_rollback(True, using)
        finally:
            _running.reset(token)
        if result is not None and not transaction.get_rollback(using):
            self._store(result)
        return result

    def _read(self) -> str | None:
        rows = self._rows.filter(pk__in=self._digests)
        rows = rows.annotate(is_kept=Q(expires_at__gt=DatabaseNow()))
        found = rows.values_list("pk", "result", "function", "is_kept")
        for _, result, function, is_kept in sorted(found, key=lambda r: self._digests.index(r[0])):
            if is_kept:
                self.function = function
                return str(result)
            self._has_expired = True
        return None

    def _store(self, result: str) -> None:
        _require_room(result, self._rules.using)
        try:
            self._write(result)
        except DatabaseError as error:
            if not _is_rivalry(error, self._is_nested):
                raise
            raise LockLost(self._names[0]) from error

    def _write(self, result: str) -> None:
        digest = self._digests[0]
        if self._has_expired or self._copies:
            expired = self._rows.filter(expires_at__lte=DatabaseNow())
            expired.filter(pk__in=[digest, *self._copies]).delete()
        expires_at = DatabaseNow() + self._rules.keep
        values = {"result": result, "function": self.function, "expires_at": expires_at}
        self._rows.create(digest=digest, **values)
        for copy in self._copies:
            self._rows.bulk_create([OnceRecord(digest=copy, **values)], ignore_conflicts=True)


def _is_rivalry(error: DatabaseError, is_nested: bool) -> bool:
    """Whether another caller has stored the record, or the database let it go first."""
    if error.args[:1] in _MYSQL_CONFLICTS:
        return not is_nested  # It undoes an outer transaction too, which LockLost never does.
    sqlstate = getattr(error.__cause__, "sqlstate", getattr(error.__cause__, "pgcode", None))
    return sqlstate in _POSTGRESQL_CONFLICTS or isinstance(error, IntegrityError)


def _require_room(result: str, using: str) -> None:
    """MySQL answers a statement that is too long by dropping the connection."""
    if connections[using].vendor != "mysql" or len(result) < 100_000:  # Not worth a query.
        return
    with connections[using].cursor() as cursor:
        cursor.execute("SELECT @@max_allowed_packet")
        room = cursor.fetchone()[0] - 2048  # For the rest of the INSERT.
    if (size := len(result) + sum(map(result.count, "\\\"'"))) > room:  # These are escaped.
        raise ValueError(
            f"The result takes {size:,} bytes, and the database's max_allowed_packet leaves room "
            f"for {room:,}, so the work was rolled back. Store it elsewhere, and return its id."
        )
