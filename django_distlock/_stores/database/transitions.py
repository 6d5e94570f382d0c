"""Each operation as a change to a row, with no input or output. Each has a twin in Lua."""

from collections.abc import Callable
from typing import Any

from django_distlock._stores import operations as op
from django_distlock._stores.database.queueing import (
    SILENCE_MS,
    STAND_IN,
    grant,
    has_room,
    is_alive,
    milliseconds,
    next_to_end,
    next_token,
    put,
    restart,
    serve,
)
from django_distlock._stores.database.rows import LockState, Row
from django_distlock._stores.database.task_transitions import TASK_TRANSITIONS
from django_distlock._stores.records import Holder, QueuedCaller, StoredWaiter

# Waiters that poll check in 20 times a second. Storing each would starve the other writers.
_RECENTLY_MS = 300


def acquire(row: Row, request: op.Acquire) -> int | op.Busy:
    lock, owner, address = row.lock(request.name), request.owner, request.address
    if token := _enter(row, lock, request):
        return token
    if place := lock.queue.get(owner):
        lock.queue[owner] = _place(row, request, place.since_ms, place.process_id)

    # Dead waiters may be all that stands in the way, unless a holder is exclusive.
    soonest = next_to_end(lock)
    if not (soonest and soonest.kind == "exclusive"):
        serve(row, lock)
        if token := _enter(row, lock, request):
            return token

    if address:
        since_ms = place.since_ms if place else row.now_ms
        lock.queue[owner] = _place(row, request, since_ms, address.process_id)
    else:
        lock.queue.pop(owner, None)
        serve(row, lock)
    row.changed |= bool(address or place)
    soonest = soonest or min(lock.holders.values())
    holder = soonest.as_holder(lock.name, row.now_ms)
    return op.Busy(row.now_us, (soonest.expires_ms - row.now_ms) / 1000, holder, bool(address))


def _enter(row: Row, lock: LockState, request: op.Acquire) -> int | None:
    if request.owner in lock.holders:
        return restart(row, lock, request.owner, request.lease)
    if lock.queue or not has_room(lock, request.description.kind, request.limit):
        return None
    return grant(row, lock, request.owner, milliseconds(request.lease), request.description)


def _place(row: Row, request: op.Acquire, since_ms: int, process_id: str) -> StoredWaiter:
    is_direct = request.address and request.address.direct
    lease_ms = milliseconds(request.lease) * (-1 if is_direct else 1)
    return StoredWaiter(
        row.now_ms, since_ms, lease_ms, request.limit, process_id, *request.description
    )


def check_in(row: Row, request: op.CheckIn) -> op.CheckedIn:
    lock = row.lock(request.name)
    for owner in request.owners:
        if place := lock.queue.get(owner):
            lock.queue[owner] = StoredWaiter(row.now_ms, *place[1:])
            row.changed |= row.now_ms - place.seen_ms >= _RECENTLY_MS
    soonest = next_to_end(lock)
    serve(row, lock)
    next_end_ms = soonest.expires_ms - row.now_ms if soonest else SILENCE_MS
    called = [owner for owner in request.owners if owner not in lock.queue]
    return op.CheckedIn(next_end_ms / 1000, called)


def release(row: Row, request: op.Release) -> bool:
    lock = row.lock(request.name)
    held = lock.holders.pop(request.owner, None)
    lock.queue.pop(request.owner, None)
    serve(row, lock)
    row.changed = True
    # Even if it found nothing: a grant that is still under way must fail, whatever it guessed.
    row.may_look_idle &= held is not None
    return held is not None


def renew(row: Row, request: op.Renew) -> list[bool]:
    leases = request.leases
    return [bool(restart(row, row.lock(name), owner, lease)) for name, owner, lease in leases]


def confirm(row: Row, request: op.Confirm) -> list[bool]:
    return [owner in row.lock(name).holders for name, owner in request.leases]


def transfer(row: Row, request: op.Transfer) -> int | None:
    lock, heir, (kind, details) = row.lock(request.name), request.new_owner, request.description
    if held := lock.holders.pop(request.owner, None) or lock.holders.get(heir):
        lock.holders[heir] = held._replace(kind=kind, details=details)
    return restart(row, lock, heir, request.lease)


def report(row: Row, request: op.Report) -> bool:
    lock = row.lock(request.name)
    if held := lock.holders.get(request.owner):
        _, details = held.description.reporting(
            request.wait, request.stack, now_ms=row.now_ms, holders=len(lock.holders)
        )
        put(row, lock, request.owner, held._replace(details=details))
    return held is not None


def raise_token(row: Row, request: op.RaiseToken) -> int | None:
    lock = row.lock(request.name)
    if not (held := lock.holders.get(request.owner)):
        return None
    return put(row, lock, request.owner, held._replace(token=next_token(row, request.above)))


def evict(row: Row, request: op.Evict) -> bool:
    lock, tokens = row.lock(request.name), set(request.tokens)
    doomed = [owner for owner, held in lock.holders.items() if held.token in tokens]
    for owner in doomed:
        del lock.holders[owner]
        row.changed = True
    serve(row, lock)
    return bool(doomed)


def is_held(row: Row, request: op.IsHeld) -> bool:
    return bool(row.lock(request.name).holders)


def list_holders(row: Row, request: op.ListHolders) -> list[Holder]:
    holders = []
    for lock in map(row.lock, request.names):
        waiters = sum(
            place.lease_ms if owner.startswith(STAND_IN) else 1
            for owner, place in lock.queue.items()
            if is_alive(row, place)
        )
        for held in lock.holders.values():
            if not request.reports:
                held = held._replace(details=held.description.unreported().details)
            holders.append(held.as_holder(lock.name, row.now_ms, waiters))
    return holders


def list_waiters(row: Row, request: op.ListWaiters) -> list[QueuedCaller]:
    return [
        place.as_caller(request.name, owner, row.now_ms)
        for owner, place in row.lock(request.name).queue.items()
        if is_alive(row, place)
    ]


# By the operation that each takes as its request.
TRANSITIONS: dict[type, Callable[..., Any]] = {
    transition.__annotations__["request"]: transition
    for transition in (
        *(acquire, check_in, release, renew, confirm, transfer, report, raise_token, evict),
        *(is_held, list_holders, list_waiters),
        *TASK_TRANSITIONS,
    )
}
