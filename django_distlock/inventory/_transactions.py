"""Run a step all or nothing, and announce it after the commit."""

import random
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from django_distlock.inventory import _sql
from django_distlock.inventory.exceptions import InventoryError
from django_distlock.inventory.models import Inventory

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
            if attempt == retries or not _is_conflict(error):
                raise
        attempt += 1
        time.sleep(random.uniform(0, 0.005 * 2**attempt))


def _is_conflict(error: OperationalError) -> bool:
    """Whether it is a deadlock or a serialization failure."""
    sqlstate = getattr(error.__cause__, "sqlstate", getattr(error.__cause__, "pgcode", None))
    return sqlstate in _POSTGRESQL_CONFLICTS or next(iter(error.args), None) in _MYSQL_CONFLICTS


def require(posted: bool) -> None:
    if not posted:
        raise InventoryError(
            "The counters disagree with the log, so they were changed outside the ledger. "
            "Run `manage.py inventory audit`."
        )


def announce(db: BaseDatabaseWrapper, signal: Signal, **details: Any) -> None:
    def send() -> None:
        signal.send_robust(Inventory, using=db.alias, **details)

    # A receiver's error is logged: raised, it would make a committed step look refused.
    # send_robust alone lets out that of a receiver with no __qualname__, such as a partial.
    db.on_commit(send, robust=True)
