"""Getting a lease: asking, queueing, and taking a hand-off."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from django_distlock.exceptions import LockBusy, LockLost, LockUnavailable
from django_distlock.signals import lock_acquired, lock_busy
from django_distlock.store.base import Store
from django_distlock.store.grant import Grant, Terms
from django_distlock.store.io import IO
from django_distlock.store.layout import Place
from django_distlock.store.link import NotReplicated, unwrap
from django_distlock.store.records import parse_holder
from django_distlock.store.scripts import ACQUIRE, RELEASE, TRANSFER, Call, is_token, milliseconds
from django_distlock.store.waiting import Waiter

# How long an exception waits for its clean-up, which goes on without it.
CLEANUP_PATIENCE = 0.5

_SLOW_GRANTS = 3


async def acquire(io: IO, store: Store, name: str, terms: Terms, give_up_at: float) -> Grant:
    place, owner, asked = store.place(name), store.new_owner(), monotonic()
    try:
        token, started = await _queue_for(io, store, place, owner, terms, give_up_at)
        return await _begin(io, Grant(store, place, owner, terms, token, started), asked)
    except LockBusy:
        if lock_busy.has_audience():
            details = {"name": name, "label": terms.label, "kind": terms.kind}
            await io.run(partial(lock_busy.announce, **details, waited=monotonic() - asked))
        raise
    except BaseException as error:
        await abandon(io, store, [store.call(RELEASE, place, owner)], error)
        raise


class Refused(Exception):
    def __init__(self, reply: Any) -> None:
        self.reply = reply


async def take(
    io: IO, store: Store, name: str, terms: Terms, request: Callable[[Place, bytes], Call]
) -> Grant:
    """Get a lease from one call, which replies with a token. Any other reply is ``Refused``."""
    place, owner, asked = store.place(name), store.new_owner(), monotonic()
    try:
        call, started = request(place, owner), asked
        for _ in range(_SLOW_GRANTS):
            reply = unwrap((await io.execute(store, [call]))[0])
            if not is_token(reply):
                raise Refused(reply)
            if monotonic() - started < terms.first_lease / 2:
                return await _begin(io, Grant(store, place, owner, terms, reply, started), asked)
            started = monotonic()
        raise _too_slow(terms)
    except Refused:
        raise
    except BaseException as error:
        await abandon(io, store, [store.call(RELEASE, place, owner)], error)
        raise


async def resume(io: IO, store: Store, name: str, terms: Terms, old_owner: bytes) -> Grant:
    def request(place: Place, owner: bytes) -> Call:
        lease = milliseconds(terms.first_lease)
        return store.call(TRANSFER, place, old_owner, owner, lease, terms.holder)

    try:
        return await take(io, store, name, terms, request)
    except Refused:
        raise LockLost(name) from None


async def abandon(io: IO, store: Store, releases: Sequence[Call], cause: BaseException) -> None:
    """Give up whatever a failed or cancelled request may have been granted."""
    if isinstance(cause, GeneratorExit):  # The task is being destroyed, and cannot wait.
        store.courier.submit(releases, lambda replies: None)
    else:
        await io.dispatch(store, releases, CLEANUP_PATIENCE)


async def _begin(io: IO, grant: Grant, asked: float) -> Grant:
    try:
        grant.store.renewer.add(grant)
        if lock_acquired.has_audience():
            details = grant.details() | {"token": grant.token, "waited": monotonic() - asked}
            await io.run(partial(lock_acquired.announce, **details))
    except BaseException:
        grant.end()
        raise
    return grant


async def _queue_for(
    io: IO, store: Store, place: Place, owner: bytes, terms: Terms, give_up_at: float
) -> tuple[int, float]:
    """Return the token, and a time no later than the start of its lease."""
    room, lease, mailbox = store.waiting_room, terms.first_lease, io.mailbox()
    request = (owner, milliseconds(lease), b"%d" % terms.limit, terms.holder)
    has_queued, slow_grants = False, 0
    # Registered before asking, as a hand-off can arrive ahead of the reply.
    waiter = room.waiters[owner] = Waiter(place, mailbox.put)
    try:
        while True:
            sent = monotonic()
            last_try = sent >= give_up_at
            direct, address = room.address()
            call = store.call(ACQUIRE, place, *request, b"" if last_try else address)
            (reply,) = await io.execute(store, [call])

            if isinstance(reply, int):
                if monotonic() - sent < lease / 2:
                    return reply, sent
                slow_grants += 1
                if slow_grants == _SLOW_GRANTS:
                    raise _too_slow(terms)
                continue
            if isinstance(reply, LockUnavailable):
                if last_try or not has_queued or isinstance(reply, NotReplicated):
                    raise reply
                # Perhaps a failover. The next check-in that gets through will wake us.
                queued_at, lease_ends_in = None, inf
            else:
                queued_at, lease_ends_in = reply[0], reply[1] / 1000
                if last_try:
                    holder = parse_holder(place.name, reply[2], queued_at // 1000)
                    raise LockBusy(place.name, f"{holder.describe()}, for {holder.held_for:.1f} s")

            has_queued = True
            room.keep_place(waiter, lease_ends_in)
            patience = None if give_up_at == inf else max(0.0, give_up_at - monotonic())
            handoff = await mailbox.take(patience)
            if handoff and direct and queued_at and handoff[1] >= queued_at:
                # The lease began at the grant, however late we hear of it.
                token, granted_at = handoff
                now = monotonic()
                started = min(now, sent + (granted_at - queued_at) / 1e6)
                if now - started < lease / 3:
                    return token, started
    finally:
        del room.waiters[owner]


def _too_slow(terms: Terms) -> LockUnavailable:
    return LockUnavailable(f"Redis answers too slowly for a lease of {terms.first_lease:g} s.")
