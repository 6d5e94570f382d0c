"""What a holder does with its leases: confirm, release, detach."""

from collections.abc import Sequence
from functools import partial
from time import monotonic

from django_distlock.exceptions import LockLost, LockUnavailable
from django_distlock.signals import lock_lost, lock_released, logger
from django_distlock.store.acquiring import CLEANUP_PATIENCE, abandon
from django_distlock.store.grant import Grant
from django_distlock.store.io import BLOCKING, IO, finish
from django_distlock.store.link import unwrap
from django_distlock.store.scripts import CONFIRM, RAISE_TOKEN, RELEASE, TRANSFER, milliseconds

# A COMMIT that waits for Redis keeps its row locks meanwhile.
_CONFIRM_PATIENCE = 0.5


async def release(io: IO, grants: Sequence[Grant]) -> Grant | None:
    """Release what has not ended yet, and return a grant that had been lost, if any."""
    grants = [grant for grant in grants if grant.end()]
    if not grants:
        return None
    store = grants[0].store
    calls = [store.call(RELEASE, grant.place, grant.owner) for grant in grants]
    # A lease is often lost because Redis is silent, and then there is little to wait for.
    replies = await io.execute(store, calls, CLEANUP_PATIENCE if grants[0].lost else None)
    lost = None
    for grant, call, reply in zip(grants, calls, replies, strict=True):
        if isinstance(reply, LockUnavailable):
            logger.warning("%r could not be released, and will expire. %s", grant.place.name, reply)
        elif not reply and not call.repeated:  # A repeat may find its own first attempt's work.
            grant.mark_lost()
        if grant.lost:
            lost = lost or grant
            if grant.claim_loss_report():
                await io.run(partial(lock_lost.announce, **grant.details_at_end()))
        elif lock_released.has_audience():
            await io.run(partial(lock_released.announce, **grant.details_at_end()))
    return lost


def confirm(grants: Sequence[Grant]) -> None:
    """Ask Redis whether leases stand, and mark the lost. If it is silent, the deadline decides."""
    for store in {grant.store for grant in grants}:
        held = [grant for grant in grants if grant.store is store and not grant.lost]
        if not held:
            continue
        batches, calls = store.batch(CONFIRM, held, lambda grant: (grant.owner, b"0"))
        left = min(grant.deadline for grant in held) - monotonic()
        timeout = max(0.001, min(_CONFIRM_PATIENCE, left / 4))
        replies = finish(BLOCKING.execute(store, calls, timeout))
        for batch, reply in zip(batches, replies, strict=True):
            if not isinstance(reply, LockUnavailable):
                for grant, stands in zip(batch, reply, strict=True):
                    if not stands:
                        grant.mark_lost()


def raise_token(grant: Grant, above: int) -> bool:
    """Give the grant a higher token, if Redis agrees that it still holds the lock."""
    if not grant.lost:
        call = grant.store.call(RAISE_TOKEN, grant.place, grant.owner, b"%d" % above)
        if token := unwrap(finish(BLOCKING.execute(grant.store, [call]))[0]):
            grant.token = token
            return True
    grant.mark_lost()
    return False


async def detach(io: IO, grants: Sequence[Grant], ttl: float) -> list[bytes]:
    """Pass leases to owners that nobody renews, and return those owners."""
    if not grants:
        return []
    store = grants[0].store
    for grant in grants:
        grant.end()
    owners = [store.new_owner() for _ in grants]
    calls = [
        store.call(TRANSFER, grant.place, grant.owner, owner, milliseconds(ttl), grant.terms.holder)
        for grant, owner in zip(grants, owners, strict=True)
    ]
    try:
        for grant, reply in zip(grants, await io.execute(store, calls), strict=True):
            if not unwrap(reply):
                grant.mark_lost()
                raise LockLost(grant.place.name)
    except BaseException as error:
        # Nobody gets a handle, so nothing may stay held, under either owner.
        releases = [
            store.call(RELEASE, grant.place, owner)
            for grant, new_owner in zip(grants, owners, strict=True)
            for owner in (grant.owner, new_owner)
        ]
        await abandon(io, store, releases, error)
        raise
    return owners
