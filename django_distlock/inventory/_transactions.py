"""Run a step all or nothing, and announce it after the commit."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from . import _sql
from .models import Inventory

_ATTEMPTS = 8
_POSTGRESQL_CONFLICTS = ("40001", "40P01")
_MYSQL_CONFLICTS = (1020, 1213)

P = ParamSpec("P")
T = TypeVar("T")


def run(
    using: str,
    step: Callable[Concatenate[BaseDatabaseWrapper, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Call `step` in a transaction, which is retried after a deadlock, or else in a savepoint."""
    db = connections[using]
    retries = _ATTEMPTS - 1 if db.get_autocommit() else 0
    attempt = 0
    while True:
        try:
            with transaction.atomic(using):
                _sql.begin_writing(db)
                return step(db, *args, **kwargs)
        except OperationalError as error:
            conflict = _conflict_behind(error)
            if conflict is None:
                raise
            if attempt == retries:
                raise conflict from conflict.__cause__
        attempt += 1
        time.sleep(random.uniform(0, 0.005 * 2**attempt))


def _conflict_behind(error: OperationalError) -> BaseException | None:
    """The deadlock or serialization failure, if it was one.

    InnoDB drops the savepoints along with the transaction, so inside the caller's transaction
    Django's failure to roll back to one hides the real error.
    """
    suspect: BaseException | None = error
    if error.args[:1] == (1305,) and error.__cause__:
        suspect = error.__cause__.__context__
    if not isinstance(suspect, OperationalError):
        return None
    cause = suspect.__cause__
    sqlstate = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    code = next(iter(suspect.args), None)
    return suspect if sqlstate in _POSTGRESQL_CONFLICTS or code in _MYSQL_CONFLICTS else None


def announce(db: BaseDatabaseWrapper, signal: Signal, **details: Any) -> None:
    # A receiver's error is logged: raised, it would make a committed step look refused.
    db.on_commit(partial(signal.send_robust, Inventory, using=db.alias, **details))
