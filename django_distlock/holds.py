"""Which thread or task holds what, for re-entry and for guarding its commits."""

import asyncio
import os
import threading
from typing import Any
from weakref import WeakKeyDictionary, ref

from asgiref.sync import get_current_task
from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.exceptions import LockLost
from django_distlock.store import holding
from django_distlock.store.grant import Grant
from django_distlock.store.io import BLOCKING, finish

# The object itself, since thread ids are reused and a context variable leaks to child tasks.
Owner = threading.Thread | asyncio.Task[Any]


def current_owner() -> Owner:
    return get_current_task() or threading.current_thread()


class Hold:
    """An owner's grant. It lasts while a block is open on it or a transaction keeps it."""

    __slots__ = (
        "__weakref__",
        "_key",
        "_slot",
        "commits",
        "fenced_on",
        "grant",
        "rollbacks",
        "users",
    )

    def __init__(self, owner: Owner, grant: Grant) -> None:
        self.grant = grant
        self.users = 0
        self.commits = 0
        self.rollbacks = 0
        self.fenced_on: tuple[str, ...] = ()
        self._key = (grant.store.pid, owner)
        # A resumed reader may join one that this owner has, and must not displace it.
        name = grant.place.name
        self._slot = grant.owner if find_hold(owner, name) else name
        _held.setdefault(self._key, {})[self._slot] = ref(self)

    def keep_until_end_of(self, connection: BaseDatabaseWrapper) -> None:
        kept = _kept.setdefault(connection, {})
        if self not in kept:
            kept[self] = None
            self.users += 1

    def drop(self) -> bool:
        """Count one user out. True if that was the last, and the grant is to be released."""
        self.users -= 1
        if self.users:
            return False
        mine = _held.get(self._key, {})
        if self._slot in mine and mine[self._slot]() is self:
            del mine[self._slot]
            if not mine:
                del _held[self._key]
        return True


# Weak, so that a hold whose block was cut short by an interrupt is collected, and expires.
_held: dict[tuple[int, Owner], dict[str | bytes, ref[Hold]]] = {}
_kept: WeakKeyDictionary[BaseDatabaseWrapper, dict[Hold, None]] = WeakKeyDictionary()


def find_hold(owner: Owner, name: str) -> Hold | None:
    mine = _held.get((os.getpid(), owner))
    hold = mine[name]() if mine and name in mine else None
    return hold if hold and hold.users and not hold.grant.ended else None


class CommitGuard:
    """Lets a transaction commit only while its owner's leases stand."""

    def is_watching(self) -> bool:
        return bool(_held)

    def before_commit(self, connection: BaseDatabaseWrapper) -> None:
        holds = self._holds_over(connection)
        holding.confirm([hold.grant for hold in holds])
        for hold in holds:
            if hold.grant.lost:
                raise LockLost(hold.grant.place.name, rolled_back=not hold.commits)

    def on_stored(self, connection: BaseDatabaseWrapper) -> None:
        for hold in self._holds_over(connection):
            hold.commits += 1

    def on_undone(self, connection: BaseDatabaseWrapper) -> None:
        for hold in self._holds_over(connection):
            hold.rollbacks += 1

    def after_transaction(self, connection: BaseDatabaseWrapper) -> None:
        if _kept and (kept := _kept.pop(connection, None)):
            finish(holding.release(BLOCKING, [hold.grant for hold in kept if hold.drop()]))

    def _holds_over(self, connection: BaseDatabaseWrapper) -> list[Hold]:
        if not _held:
            return []
        mine = _held.get((os.getpid(), current_owner()), {})
        holds = dict.fromkeys(weak() for weak in list(mine.values())) | _kept.get(connection, {})
        return [hold for hold in holds if hold and not (hold.grant.ended or hold.grant.inherited)]


GUARD = CommitGuard()
