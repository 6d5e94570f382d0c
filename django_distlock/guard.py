"""Lets a transaction commit only while the leases over it stand, and frees those that it kept."""

import asyncio
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from weakref import WeakKeyDictionary, ref

from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.exceptions import LockLost
from django_distlock.holds import Hold, Owner, current_owner, held, holds_of
from django_distlock.store import holding
from django_distlock.store.io import BLOCKING, finish


class AsyncScope:
    """An async block, as its child tasks and its sync_to_async calls see it."""

    def __init__(self, owner: Owner, holds: Sequence[Hold]) -> None:
        self._owner = ref(owner)
        self._holds = {hold.grant.place.name: ref(hold) for hold in holds}
        self._is_open = True
        _scopes.set((*(scope for scope in _scopes.get() if scope._is_open), self))

    def close(self) -> None:
        self._is_open = False
        _scopes.set(tuple(scope for scope in _scopes.get() if scope._is_open))

    def holds(self) -> list[Hold]:
        return [hold for weak in self._holds.values() if (hold := weak())] if self._is_open else []

    def check_not_orphaned(self, caller: Owner) -> None:
        """A cancelled sync_to_async call runs on after its block has freed the lock."""
        abandoned = caller is self._owner() or (isinstance(caller, asyncio.Task) and caller.done())
        if abandoned and not self._is_open:
            for name, weak in self._holds.items():
                if not (hold := weak()) or hold.grant.ended:
                    raise LockLost(name)


_scopes: ContextVar[tuple[AsyncScope, ...]] = ContextVar("distlock_scopes", default=())


class CommitGuard:
    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[BaseDatabaseWrapper, dict[Hold, None]] = WeakKeyDictionary()

    def keep(self, hold: Hold, connection: BaseDatabaseWrapper) -> None:
        """Until the connection's transaction ends."""
        kept = self._kept.setdefault(connection, {})
        if hold not in kept:
            kept[hold] = None
            hold.users += 1

    def is_watching(self) -> bool:
        return bool(held)

    def before_commit(self, connection: BaseDatabaseWrapper) -> None:
        holds = self._holds_over(connection)
        holding.confirm([hold.grant for hold in holds])
        for hold in holds:
            if hold.grant.lost:
                raise LockLost(hold.grant.place.name, rolled_back=not hold.commits)
        for scope in _scopes.get():
            scope.check_not_orphaned(current_owner())

    def on_stored(self, connection: BaseDatabaseWrapper) -> None:
        for hold in self._holds_over(connection):
            hold.commits += 1

    def on_undone(self, connection: BaseDatabaseWrapper) -> None:
        for hold in self._holds_over(connection):
            hold.rollbacks += 1

    def after_transaction(self, connection: BaseDatabaseWrapper) -> None:
        if self._kept and (kept := self._kept.pop(connection, None)):
            finish(holding.release(BLOCKING, [hold.grant for hold in kept if hold.drop()]))

    def _holds_over(self, connection: BaseDatabaseWrapper) -> list[Hold]:
        if not held:
            return []
        # Under async_to_sync, a thread's own holds cover what a task sends back to it.
        holds = [*holds_of(current_owner()), *holds_of(threading.current_thread())]
        holds += self._kept.get(connection, ())
        holds += [hold for scope in _scopes.get() for hold in scope.holds()]
        return [h for h in dict.fromkeys(holds) if not (h.grant.ended or h.grant.inherited)]


GUARD = CommitGuard()
