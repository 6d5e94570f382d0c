"""Runs work in a fenced transaction that also stores its result, unless a result is stored.

The record and the work commit together, and the record's key is unique. So the work is stored
once whatever happens to the lock, which is there to make a repeat wait rather than fail.
"""

import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import sha256
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.db import DEFAULT_DB_ALIAS, IntegrityError, transaction
from django.db.models import Q

from django_distlock._core.block import Block
from django_distlock._core.names import name_of
from django_distlock._core.options import LONGEST_NOTE, Default, Options, distlock_options
from django_distlock._core.request import Request
from django_distlock._core.scopes import current_scope, current_tenant, final_names
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._support.database_time import DatabaseNow
from django_distlock._support.durations import Duration, seconds
from django_distlock.exceptions import LockBusy, LockError, LockLost
from django_distlock.models import OnceRecord

KEEP = timedelta(days=30)

_running: ContextVar[tuple[str, ...]] = ContextVar("distlock_once_running", default=())


@dataclass(frozen=True)
class Terms:
    keep: timedelta
    using: str
    lock: Options


def terms_of(keep: Duration, using: str | None, wait: Duration | Default | None) -> Terms:
    lock = distlock_options(atomic=True, using=using, wait=wait)
    return Terms(timedelta(seconds=seconds("keep", keep)), using or DEFAULT_DB_ALIAS, lock)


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
    """One key's result, for the current tenant. Its name and its digest are a stored format."""

    def __init__(self, kind: str, key: str, terms: Terms) -> None:
        tenant = current_tenant()
        self._terms = terms
        self._digest = digest_of(tenant, kind, key)
        self._row = OnceRecord.objects.using(terms.using).filter(pk=self._digest)
        self._has_expired = False
        # Without SCOPE, nothing else keeps one tenant from waiting for another.
        name = f"{kind}:{key}" if tenant == current_scope() else f"{kind}:{tenant}:{key}"
        (self._name,) = final_names([name_of(name)], scoped=True)

    def read_or_run(self, work: Callable[[], str | None], site: str, note: str = "") -> str | None:
        """The stored result, or else that of ``work``. If that is None, it is rolled back."""
        if self._digest in _running.get():
            raise LockError(f"{self._name!r} is being run by this caller. Give each its own key.")
        if (stored := self._read()) is not None:  # So a repeat needs no lock, and no store.
            return stored
        options = replace(self._terms.lock, note=note[:LONGEST_NOTE])
        block = Block(BLOCKING, Request([self._name], options, site))
        finish(block.enter())
        return block.call(self._read_or_run_under_lock, work)

    def is_refused_by(self, error: LockBusy) -> bool:
        return error.name == self._name

    def _read_or_run_under_lock(self, work: Callable[[], str | None]) -> str | None:
        if (stored := self._read()) is not None:
            return stored
        token = _running.set((*_running.get(), self._digest))
        try:
            result = work()
        finally:
            _running.reset(token)
        if result is None:
            transaction.set_rollback(True, self._terms.using)
        elif not transaction.get_rollback(self._terms.using):
            self._store(result)
        return result

    def _read(self) -> str | None:
        rows = self._row.annotate(is_kept=Q(expires_at__gt=DatabaseNow()))
        for result, is_kept in rows.values_list("result", "is_kept"):
            if is_kept:
                return str(result)
            self._has_expired = True
        return None

    def _store(self, result: str) -> None:
        if self._has_expired:
            self._row.filter(expires_at__lte=DatabaseNow()).delete()
        expires_at = DatabaseNow() + self._terms.keep
        try:
            self._row.create(digest=self._digest, result=result, expires_at=expires_at)
        except IntegrityError as error:  # Another caller took over the lease, and has finished.
            raise LockLost(self._name) from error
