from collections.abc import Sequence
from typing import Any

from django_distlock._leases import confirming, releasing
from django_distlock._leases.grant import Grant
from django_distlock._leases.io import ASYNCIO, BLOCKING, IO, finish
from django_distlock._lock.handles import make_handle
from django_distlock._lock.holds import Hold
from django_distlock._lock.scopes import given_name
from django_distlock._lock.transactions.hooks import open_transactions
from django_distlock._support.durations import Duration, seconds
from django_distlock.exceptions import LockError, LockLost


class Lease:
    """The right to some names, for as long as it is renewed."""

    def __init__(self, grants: Sequence[Grant]) -> None:
        self._grants = grants

    def __repr__(self) -> str:
        return f"<Lease {self.tokens}>"

    @property
    def token(self) -> int:
        """Higher than that of any earlier grant of the name."""
        if len(self._grants) != 1:
            raise LockError(f"This lease has {len(self._grants)} names, so use lease.tokens.")
        return self._grants[0].token

    @property
    def tokens(self) -> dict[str, int]:
        """Each name's token."""
        return {given_name(grant.name): grant.token for grant in self._grants}

    @property
    def lost(self) -> bool:
        """Whether the lease ended early. This reads the local clock and never waits."""
        return self._first_lost() is not None

    def check(self) -> None:
        """Raise ``LockLost`` if the lease is lost."""
        if grant := self._first_lost():
            raise LockLost(grant.name)

    def release(self) -> None:
        """Free the lock, from any thread. The first call raises ``LockLost`` if it was lost."""
        finish(self._release(BLOCKING))

    async def arelease(self) -> None:
        """As ``release``."""
        await self._release(ASYNCIO)

    def detach(self, *, ttl: Duration | None = None) -> dict[str, Any]:
        """Stop renewing, leave the lock held, and return a handle for ``distlock.resume``.

        Args:
            ttl: How long it stays held. By default, as long as its own lease.
        """
        return finish(self._detach(BLOCKING, ttl))

    async def adetach(self, *, ttl: Duration | None = None) -> dict[str, Any]:
        """As ``detach``."""
        return await self._detach(ASYNCIO, ttl)

    def _first_lost(self) -> Grant | None:
        for grant in self._grants:
            if grant.lost or grant.inherited:
                return grant
        return None

    async def _release(self, io: IO) -> None:
        if lost := await releasing.release(io, self._grants):
            raise LockLost(lost.name)

    async def _detach(self, io: IO, ttl: Duration | None) -> dict[str, Any]:
        if not self._grants:
            return make_handle([], [], 0)
        duration = self._grants[0].terms.ttl if ttl is None else seconds("ttl", ttl)
        self.check()
        if any(grant.ended for grant in self._grants):
            raise LockError("This lease has been released or detached already.")
        owners = await releasing.detach(io, self._grants, duration)
        return make_handle(self._grants, owners, duration)


def confirm(lease: Lease) -> None:
    """Ask the store now, so that ``lease.lost`` need not wait for the next renewal."""
    confirming.confirm(lease._grants)


class BlockLease(Lease):
    """Can be ended by hand only when no other block or transaction relies on it."""

    def __init__(self, holds: Sequence[Hold], until_commit: bool) -> None:
        self._grants = [hold.grant for hold in holds]
        self._holds = holds
        self._until_commit = until_commit

    async def _release(self, io: IO) -> None:
        self._require_sole_use()
        if self._until_commit and any(h.users for h in self._holds) and open_transactions():
            raise LockError("This lease is held until the commit. Leave its block instead.")
        for grant in self._grants:
            grant.successor = None  # By hand means for good.
        await super()._release(io)

    async def _detach(self, io: IO, ttl: Duration | None) -> dict[str, Any]:
        self._require_sole_use()
        return await super()._detach(io, ttl)

    def _require_sole_use(self) -> None:
        if any(hold.users > 1 for hold in self._holds):
            raise LockError("Another block or a transaction relies on this lease too.")
