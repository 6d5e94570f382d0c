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
from django_distlock.guard import GUARD, AsyncScope
from django_distlock.holds import Hold, borrowing_thread
from django_distlock.lease import BlockLease, Lease
from django_distlock.options import Options
from django_distlock.orm import hooks
from django_distlock.request import Request
from django_distlock.store import holding
from django_distlock.store.grant import Grant
from django_distlock.store.io import IO, finish

R = TypeVar("R")


class Block:
    _transaction: FencedTransaction | None = None
    _scope: AsyncScope | None = None
    _lent: Sequence[Hold] = ()

    def __init__(self, io: IO, request: Request) -> None:
        self._io = io
        self._request = request
        self._options = request.options
        self._holds: list[Hold] = []

    async def enter(self) -> Lease:
        request, options = self._request, self._options
        hooks.observe(GUARD)
        fenced = self._new_fenced_transaction() if options.atomic else None
        try:
            await self._take_holds()
            if fenced:
                fenced.stamp(self._holds)
            self.lease.check()
        except BaseException as error:
            if isinstance(error, LockLost):
                error.rolled_back = True  # The body has not run.
            await holding.release(self._io, self._drop_holds(keepers=()))
            raise
        self._baseline = self._outcomes()
        try:
            if not self._io.blocking:
                self._scope = AsyncScope(request.owner, self._holds)
            elif thread := borrowing_thread(request.owner):
                self._lent = [hold for hold in self._holds if not hold.lent_to]
                for hold in self._lent:
                    hold.lent_to = thread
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
        if self._request.store.pid != os.getpid():  # A forked child is leaving its parent's block.
            return
        if self._scope:
            self._scope.close()
        for hold in self._lent:
            hold.lent_to = None
        if self._transaction:
            return await self._exit_fenced(self._transaction, error)
        keepers = self._keepers()
        await holding.release(self._io, self._drop_holds(keepers))
        if error is None:
            for hold in self._holds:
                if hold.grant.lost:
                    error = LockLost(hold.grant.place.name)
                    self._account_for(error, self._was_undone(keepers))
                    raise error
        elif isinstance(error, LockError):
            self._account_for(error, self._was_undone(keepers))

    def call(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Run the body of a synchronous block that has been entered, and leave it."""
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            finish(self.exit(error))
            raise
        finish(self.exit(None))
        return result

    def _new_fenced_transaction(self) -> FencedTransaction:
        if not self._io.blocking:
            raise TypeError(
                "atomic=True needs synchronous code, as Django's transactions do. "
                "Put the block in a function, and call that through sync_to_async."
            )
        return FencedTransaction(self._options.using or DEFAULT_DB_ALIAS)

    async def _take_holds(self) -> None:
        request, holds, grants = self._request, self._holds, []
        reentered = request.existing_holds()
        for hold in reentered.values():
            _check_reentry(hold.grant, self._options)
        for name in request.names:
            hold = reentered.get(name) or Hold(request.owner, await request.obtain(self._io, name))
            hold.users += 1
            holds.append(hold)
            grants.append(hold.grant)
        self.lease = BlockLease(grants, holds, self._options.until_commit and self._io.blocking)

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
                free = self._drop_holds(self._fenced_keepers(fenced, error))
                fenced.end(error)
        except BaseException as failure:
            error = failure
            raise
        finally:
            if isinstance(error, LockError):
                self._account_for(error, undone=True)
            await holding.release(self._io, free)

    def _fenced_keepers(
        self, fenced: FencedTransaction, error: BaseException | None
    ) -> list[BaseDatabaseWrapper]:
        others = [each for each in self._keepers() if each is not fenced.connection]
        if fenced.is_outermost:
            keeps = True  # So that the commit frees it, ahead of the on_commit callbacks.
        else:
            # A lost lease whose savepoint is undone leaves the outer transaction unharmed.
            keeps = self._options.until_commit and not (error is not None and self.lease.lost)
        if keeps and hooks.in_transaction(fenced.connection):
            others.append(fenced.connection)
        return others

    def _account_for(self, error: LockError, undone: bool) -> None:
        """An error that leaves this block, whoever raised it, must not hide the block's commits."""
        if self._outcomes()[0] != self._baseline[0]:
            error._follows_commit = True
        if isinstance(error, LockLost):
            if error._follows_commit:
                error.rolled_back = False
            elif error.name in self.lease.tokens:
                error.rolled_back = undone

    def _keepers(self) -> list[BaseDatabaseWrapper]:
        return hooks.open_transactions() if self._options.until_commit and self._io.blocking else []

    def _drop_holds(self, keepers: Sequence[BaseDatabaseWrapper]) -> list[Grant]:
        """Return the grants that nothing holds or keeps any more."""
        free = []
        for hold in self._holds:
            for connection in keepers:
                GUARD.keep(hold, connection)
            if hold.drop():
                free.append(hold.grant)
        return free

    def _outcomes(self) -> tuple[int, int]:
        """Commits and rollbacks so far. While this block is open, all its holds count alike."""
        return (self._holds[0].commits, self._holds[0].rollbacks) if self._holds else (0, 0)

    def _was_undone(self, keepers: Sequence[BaseDatabaseWrapper]) -> bool:
        if keepers:  # They will refuse to commit.
            return True
        return self._outcomes()[1] != self._baseline[1] and not hooks.open_transactions()


def _check_reentry(grant: Grant, wanted: Options) -> None:
    if grant.lost:
        raise LockLost(grant.place.name)
    held = grant.terms
    if held.kind == "shared":
        allowed = wanted.kind == "shared"
    elif held.kind == "counted":
        allowed = wanted.kind == "counted" and (wanted.limit > 1 or held.limit == 1)
    else:
        allowed = True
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
