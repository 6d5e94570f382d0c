"""Ending leases: by a release, by passing them on, or after a failure."""

from collections.abc import Sequence
from functools import partial

from django_distlock._leases.client import Client
from django_distlock._leases.grant import Grant, ending
from django_distlock._leases.io import DESTROYED, IO
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import Operation, Release, Transfer
from django_distlock.exceptions import LockLost, LockUnavailable
from django_distlock.signals import lock_lost, lock_released, logger

# How long an exception waits for its clean-up, which goes on without it.
_CLEANUP_PATIENCE = 0.5


async def release(io: IO, grants: Sequence[Grant]) -> Grant | None:
    """Release what has not ended yet, and return a grant that had been lost, if any."""
    # The first name last: whoever finds that one handed back can count on the others.
    grants, lost = [grant for grant in grants[::-1] if grant.end()], None
    if not grants:
        return None
    for grant in grants:
        if grant.lost:
            lost = grant
    endings = [ending(each.name, each.owner, None if lost else each.successor) for each in grants]
    # A lease is often lost because the store is silent, and then there is little to wait for.
    try:
        replies = await io.execute(grants[0].client, endings, _CLEANUP_PATIENCE if lost else 0)
    except BaseException:
        if io.blocking:  # Perhaps before they were sent. A task's are with the dispatcher already.
            await DESTROYED.dispatch(grants[0].client, endings, 0)
        _end_traces(grants, "interrupted")
        raise
    for position, grant in enumerate(grants):
        if not (reply := replies[position]):
            grant.mark_lost()
        elif isinstance(reply, LockUnavailable):
            logger.warning("%r could not be released, and will expire. %s", grant.name, reply)
        if grant.trace:
            _end_traces([grant], "released")
        if grant.lost:
            lost = grant
            if grant.claim_loss_report():
                await io.run(partial(lock_lost.announce, **grant.details_at_end()))
        elif lock_released.has_audience():
            await io.run(partial(lock_released.announce, **grant.details_at_end()))
    return lost


async def detach(io: IO, grants: Sequence[Grant], ttl: float) -> list[str]:
    """Pass leases to owners that nobody renews, and return those owners."""
    client = grants[0].client
    for grant in grants:
        grant.end()
    transfers = [
        Transfer(grant.name, grant.owner, client.new_owner(), ttl, grant.terms.description)
        for grant in grants
    ]
    try:
        for grant, reply in zip(grants, await io.execute(client, transfers), strict=True):
            if not unwrap(reply):
                grant.mark_lost()
                raise LockLost(grant.name)
    except BaseException as error:
        # Nobody gets a handle, so nothing may stay held, under either owner.
        releases = [Release(t.name, owner) for t in transfers for owner in (t.owner, t.new_owner)]
        await abandon(io, client, releases, error)
        raise
    finally:
        _end_traces(grants, "detached")
    return [transfer.new_owner for transfer in transfers]


async def abandon(
    io: IO, client: Client, endings: Sequence[Operation], cause: BaseException
) -> bool:
    """Give up whatever a failed or cancelled request may have been granted. False if unsure."""
    io = DESTROYED if isinstance(cause, GeneratorExit) else io
    replies = await io.dispatch(client, endings, _CLEANUP_PATIENCE)
    return not any(isinstance(reply, LockUnavailable) for reply in replies)


def _end_traces(grants: Sequence[Grant], outcome: str) -> None:
    for grant in grants:
        if grant.trace:
            grant.trace.end("lost" if grant.lost else outcome)
