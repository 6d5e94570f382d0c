"""One ``with`` block or decorated call, from entry to exit."""

from collections.abc import Sequence
from functools import partial

from django.db import DatabaseError, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model

from django_distlock._leases.actors import borrowing_thread
from django_distlock._leases.grant import Grant, Successor
from django_distlock._leases.io import DESTROYED, IO
from django_distlock._leases.releasing import release
from django_distlock._lock.databases import reads_for, require_same_spellings
from django_distlock._lock.holds import Hold, anyone_holds, find_hold
from django_distlock._lock.lease import BlockLease, Lease
from django_distlock._lock.names import name_of
from django_distlock._lock.options import Options
from django_distlock._lock.request import Request
from django_distlock._lock.transactions import guard, hooks
from django_distlock._lock.transactions.covers import AsyncCover
from django_distlock._lock.transactions.fenced import FencedTransaction
from django_distlock._support.fresh_reads import FreshReads
from django_distlock.exceptions import LockBusy, LockError, LockLost


class Block:
    _transaction: FencedTransaction | None = None
    _cover: AsyncCover | None = None
    _fresh_reads: FreshReads | None = None
    _lent: Sequence[Hold] = ()
    _commits_before = _rollbacks_before = 0

    def __init__(self, io: IO, request: Request) -> None:
        self._io = io
        self._request = request
        self._options = request.options
        self._holds: list[Hold] = []

    async def enter(self) -> Lease:
        io, request, options, holds = self._io, self._request, self._options, self._holds
        hooks.install()
        fresh_reads = reads_for(request, io.blocking)
        fenced = self._new_fenced_transaction() if options.atomic else None
        try:
            reentered = self._reentered_holds() if anyone_holds() and not request.source else {}
            for name in request.names:
                if hold := reentered.get(name):
                    hold.users += 1
                holds.append(hold or Hold(await request.obtain(io, name)))
            self.lease = BlockLease(holds, options.until_commit and io.blocking)
            if fenced:
                fenced.stamp(holds)
            self.lease.check()
        except BaseException as error:
            await give_back(io, self._drop_holds(keepers=()), error)
            raise
        if holds:
            holdings = holds[0].holdings
            self._commits_before, self._rollbacks_before = holdings.commits, holdings.rollbacks
        try:
            if fresh_reads:
                self._fresh_reads = fresh_reads
                fresh_reads.__enter__()
            if not io.blocking:
                self._cover = AsyncCover(request.actor, holds)
            elif thread := borrowing_thread(request.actor()):
                self._lent = [hold for hold in holds if not hold.lent_to]
                for hold in self._lent:
                    hold.lent_to = thread
            if fenced:
                fenced.begin()
                self._transaction = fenced
                fenced.reserve_sqlite()
            if request.lazy_rows is not None:
                await io.run(request.lazy_rows.read_again, uses_orm=True)
            elif options.refresh:
                await io.run(partial(_reload, request.instances, options.using), uses_orm=True)
        except BaseException as error:
            await self.exit(error)
            raise
        return self.lease

    async def exit(self, error: BaseException | None) -> None:
        if self._request.service.client.runtime.is_inherited:  # A fork leaves its parent's block.
            return
        if error is None and self._request.absent:
            try:
                await self._io.run(partial(require_same_spellings, self._request), uses_orm=True)
            except BaseException as refusal:
                await self.exit(refusal)
                raise
        if self._fresh_reads:
            self._fresh_reads.__exit__()
        if self._cover:
            self._cover.close()
        for hold in self._lent:
            hold.lent_to = None
        if self._transaction:
            return await self._exit_fenced(self._transaction, error)
        keepers = self._keepers()
        # An async generator gets GeneratorExit too, but whoever closes it can still wait.
        is_destroyed = (
            isinstance(error, GeneratorExit) and self._cover and self._cover.is_stranded()
        )
        io = DESTROYED if is_destroyed else self._io
        await release(io, self._drop_holds(keepers, succeeded=error is None))
        if error is None:
            for hold in self._holds:
                if hold.grant.lost:
                    error = LockLost(hold.grant.name)
                    self._account_for(error, self._was_undone(keepers))
                    raise error
        elif isinstance(error, LockError):
            self._account_for(error, self._was_undone(keepers))

    def _new_fenced_transaction(self) -> FencedTransaction:
        if not self._io.blocking:
            raise TypeError(
                "atomic=True needs synchronous code, as Django's transactions do. "
                "Put the block in a function, and call that through sync_to_async."
            )
        return FencedTransaction(self._options.using)

    def _reentered_holds(self) -> dict[str, Hold]:
        found = {name: hold for name in self._request.names if (hold := find_hold(name))}
        for hold in found.values():
            _check_reentry(hold.grant, self._options)
        return found

    async def _exit_fenced(self, fenced: FencedTransaction, error: BaseException | None) -> None:
        free: list[Grant] = []
        try:
            try:
                if error is None:
                    fenced.confirm()
                elif isinstance(error, DatabaseError):
                    fenced.blame_lost_lease(error)
            except BaseException as refusal:
                error = refusal
                raise
            finally:
                free = self._drop_holds(self._fenced_keepers(fenced, error), error is None)
                fenced.end(error)
        except BaseException as failure:
            error = failure
            raise
        finally:
            if isinstance(error, LockError):
                self._account_for(error, undone=True)
            await release(self._io, free)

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
        if self._holds and self._holds[0].holdings.commits != self._commits_before:
            error._follows_commit = True
        if isinstance(error, LockLost):
            if error._follows_commit:
                error.rolled_back = False
            elif error.name in self._request.names:
                error.rolled_back = undone

    def _keepers(self) -> list[BaseDatabaseWrapper]:
        if not self._options.until_commit:
            return []
        if self._cover:
            return [each for each in self._cover.enclosing if hooks.in_transaction(each)]
        return hooks.open_transactions() if self._io.blocking else []

    def _drop_holds(
        self, keepers: Sequence[BaseDatabaseWrapper], succeeded: bool = False
    ) -> list[Grant]:
        """Return the grants that nothing holds or keeps any more."""
        free, options = [], self._options
        success_matters = succeeded and bool(options.cooldown or options.keep_on_error)
        for hold in self._holds:
            if success_matters:
                hold.grant.successor = _cooldown(hold.grant, options.cooldown)
            for connection in keepers:
                guard.keep(hold, connection, succeeded=success_matters)
            if hold.drop():
                free.append(hold.grant)
        return free

    def _was_undone(self, keepers: Sequence[BaseDatabaseWrapper]) -> bool:
        if keepers:  # They will refuse to commit.
            return True
        rolled_back = any(h.holdings.rollbacks != self._rollbacks_before for h in self._holds[:1])
        return rolled_back and not hooks.open_transactions()


async def give_back(io: IO, grants: Sequence[Grant], error: BaseException) -> None:
    """Undo an entry that has failed."""
    if isinstance(error, LockLost):
        error.rolled_back = True  # No work has been done under it.
        for grant in grants:
            grant.successor = None  # Part of a handle is of no use.
    await release(DESTROYED if isinstance(error, GeneratorExit) else io, grants)


def _cooldown(grant: Grant, duration: float) -> Successor | None:
    """Under a fresh owner, so that a renewal in flight cannot shorten it."""
    if not duration:
        return None
    description = grant.terms.description.plus(cooldown=True)
    return Successor(grant.client.new_owner(), max(duration, 0.001), description)


def _check_reentry(grant: Grant, wanted: Options) -> None:
    if grant.lost:
        raise LockLost(grant.name)
    if wanted.cooldown and grant.successor not in (None, grant.terms.fallback):
        raise LockBusy(grant.name, "this caller, whose cool-down is about to start")
    kind = grant.terms.description.kind
    if kind == "shared":
        allowed = wanted.kind == "shared"
    elif kind == "counted":
        allowed = wanted.kind == "counted" and (wanted.limit > 1 or grant.terms.limit == 1)
    else:
        allowed = True
    if not allowed:
        raise LockError(
            f"{grant.name!r} is held here as a {kind} lock, and cannot be upgraded: "
            "it would wait for itself. Take the stronger lock first. Or, if the first block has "
            "ended and its lock is only kept until the commit, give that block until_commit=False."
        )


def _reload(instances: Sequence[Model], using: str | None) -> None:
    copies: dict[tuple[str, str], Model] = {}
    for instance in instances:
        # A read replica may not have the previous holder's commit yet.
        primary = using or router.db_for_write(instance._meta.model, instance=instance)
        instance.refresh_from_db(using=primary)
        if copies.setdefault((primary, name := name_of(instance)), instance) is not instance:
            raise LockError(
                f"Two instances stand for the row {name!r}, so saving one would undo the other. "
                "Use one instance for each row."
            )
