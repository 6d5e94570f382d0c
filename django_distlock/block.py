"""One ``with`` block or decorated call, from entry to exit."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model

from django_distlock.exceptions import LockError, LockLost
from django_distlock.fencing import FencedTransaction
from django_distlock.holds import GUARD, Hold
from django_distlock.lease import Lease
from django_distlock.orm import hooks
from django_distlock.request import Request
from django_distlock.store import holding
from django_distlock.store.grant import Grant
from django_distlock.store.io import IO, finish

R = TypeVar("R")


class Block:
    __slots__ = ("_baseline", "_holds", "_io", "_options", "_pid", "_transaction", "lease")

    lease: Lease

    def __init__(self, io: IO) -> None:
        self._io = io
        self._pid = os.getpid()
        self._holds: list[Hold] = []
        self._transaction: FencedTransaction | None = None

    async def enter(self, request: Request) -> Lease:
        options = self._options = request.options
        hooks.observe(GUARD)
        fenced = None
        if options.atomic:
            if not self._io.blocking:
                raise TypeError(
                    "atomic=True needs synchronous code, as Django's transactions do. "
                    "Put the block in a function, and call that through sync_to_async."
                )
            fenced = FencedTransaction(options.using or DEFAULT_DB_ALIAS)
        try:
            await self._take_holds(request)
            if fenced:
                fenced.stamp(self._holds)
            self.lease.check()
        except BaseException as error:
            if isinstance(error, LockLost) and fenced:
                error.rolled_back = True  # The body has not run.
            await holding.release(self._io, self._drop_holds(keepers=()))
            raise
        self._baseline = self._outcomes()
        try:
            if fenced:
                fenced.begin()
                self._transaction = fenced
                fenced.reserve_sqlite()
            if options.refresh:
                reload = partial(_reload, request.instances, options.using)
                await self._io.run(reload, uses_orm=True)
        except BaseException as error:
            await self.exit(error)
            raise
        return self.lease

    async def exit(self, error: BaseException | None) -> None:
        if self._pid != os.getpid():  # A forked child is leaving its parent's block.
            return
        if self._transaction:
            return await self._exit_fenced(self._transaction, error)
        keepers = self._keepers()
        await holding.release(self._io, self._drop_holds(keepers))
        if error is None:
            for hold in self._holds:
                if hold.grant.lost:
                    raise LockLost(hold.grant.place.name, self._was_undone(keepers))
        elif isinstance(error, LockLost) and error.name in self.lease.tokens:
            error.rolled_back = self._was_undone(keepers)

    def call(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Run the body of a synchronous block that has been entered, and leave it."""
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            finish(self.exit(error))
            raise
        finish(self.exit(None))
        return result

    async def _take_holds(self, request: Request) -> None:
        holds, owner = self._holds, request.owner
        found = [request.existing_hold(name) for name in request.names]
        for hold in found:
            if hold:
                _check_reentry(hold.grant, request)
        for name, hold in zip(request.names, found, strict=True):
            hold = hold or Hold(owner, await request.obtain(self._io, name))
            hold.users += 1
            holds.append(hold)
        self.lease = Lease([hold.grant for hold in holds])

    async def _exit_fenced(self, fenced: FencedTransaction, error: BaseException | None) -> None:
        free: list[Grant] = []
        try:
            try:
                if error is None:
                    fenced.confirm()
            except BaseException as refusal:
                error = refusal
                raise
            finally:
                # A lost lease whose savepoint is undone leaves the outer transaction unharmed.
                undone = error is not None and self.lease.lost
                keepers = [] if undone else self._keepers()
                if fenced.is_outermost and hooks.in_transaction(fenced.connection):
                    # The commit frees it, ahead of the on_commit callbacks.
                    keepers.append(fenced.connection)
                free = self._drop_holds(keepers)
                self._account_for(error)
                fenced.end(error)
        except LockLost as lost:
            if lost is not error:
                self._account_for(lost)
            raise
        finally:
            await holding.release(self._io, free)

    def _account_for(self, error: BaseException | None) -> None:
        """The fenced transaction is undone, but the block may have written to other databases."""
        if isinstance(error, LockLost) and error.name in self.lease.tokens:
            error.rolled_back = self._outcomes()[0] == self._baseline[0]

    def _keepers(self) -> list[BaseDatabaseWrapper]:
        return hooks.open_transactions() if self._options.until_commit and self._io.blocking else []

    def _drop_holds(self, keepers: Sequence[BaseDatabaseWrapper]) -> list[Grant]:
        """Return the grants that nothing holds or keeps any more."""
        free = []
        for hold in self._holds:
            for connection in keepers:
                hold.keep_until_end_of(connection)
            if hold.drop():
                free.append(hold.grant)
        return free

    def _outcomes(self) -> tuple[int, int]:
        """Commits and rollbacks so far. While this block is open, all its holds count alike."""
        return (self._holds[0].commits, self._holds[0].rollbacks) if self._holds else (0, 0)

    def _was_undone(self, keepers: Sequence[BaseDatabaseWrapper]) -> bool:
        commits, rollbacks = self._outcomes()
        if commits != self._baseline[0]:
            return False
        if keepers:  # They will refuse to commit.
            return True
        return rollbacks != self._baseline[1] and not hooks.open_transactions()


def _check_reentry(grant: Grant, request: Request) -> None:
    if grant.lost:
        raise LockLost(grant.place.name)
    held, wanted = grant.terms, request.options
    if held.kind == "shared":
        allowed = wanted.kind == "shared"
    else:
        allowed = held.limit == 1 or wanted.limit > 1
    if not allowed:
        raise LockError(
            f"{grant.place.name!r} is held here as a {held.kind} lock, and cannot be upgraded: "
            "it would wait for itself. Take the stronger lock first."
        )


def _reload(instances: Sequence[Model], using: str | None) -> None:
    for instance in instances:
        # A read replica may not have the previous holder's commit yet.
        primary = using or router.db_for_write(instance._meta.model, instance=instance)
        instance.refresh_from_db(using=primary)
