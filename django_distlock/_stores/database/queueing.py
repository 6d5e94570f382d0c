"""Granting leases and serving a queue: what `_holders.lua` and `_queue.lua` do on Redis."""

from django_distlock._stores.base import Handoff
from django_distlock._stores.database.rows import LockState, Row
from django_distlock._stores.operations import SILENCE
from django_distlock._stores.records import Description, Kind, StoredLease, StoredWaiter


def milliseconds(duration: float) -> int:
    return int(duration * 1000 + 0.5)


SILENCE_MS = milliseconds(SILENCE)

# With a process's id, the owner of a place that stands for ``lease_ms`` waiters. See backlog.py.
STAND_IN = "+"


def next_token(row: Row, above: int = 0) -> int:
    row.last_token = max(row.now_us, row.last_token + 1, above + 1)
    return row.last_token


def put(row: Row, lock: LockState, owner: str, lease: StoredLease) -> int:
    lock.holders[owner] = lease
    row.changed = True
    return lease.token


def grant(
    row: Row, lock: LockState, owner: str, lease_ms: int, description: Description, token: int = 0
) -> int:
    now = row.now_ms
    lease = StoredLease(now + lease_ms, lease_ms, token or next_token(row), now, *description)
    return put(row, lock, owner, lease)


def restart(row: Row, lock: LockState, owner: str, duration: float) -> int | None:
    """Return the token, or None if the owner holds no lease."""
    if not (held := lock.holders.get(owner)):
        return None
    lease_ms = milliseconds(duration)
    return put(row, lock, owner, StoredLease(row.now_ms + lease_ms, lease_ms, *held[2:]))


def has_room(lock: LockState, kind: Kind, limit: int) -> bool:
    """Readers join readers, and counted callers join their own kind below their limit."""
    if not lock.holders:
        return True
    return not 0 < limit <= len(lock.holders) and next(iter(lock.holders.values())).kind == kind


def is_alive(row: Row, place: StoredWaiter) -> bool:
    return place.seen_ms + SILENCE_MS > row.now_ms


def serve(row: Row, lock: LockState) -> None:
    """Let waiters in, in order, while there is room."""
    while lock.queue:
        owner, place = next(iter(lock.queue.items()))
        alive = is_alive(row, place)
        if alive and not has_room(lock, place.kind, place.limit):
            return
        del lock.queue[owner]
        row.changed = True
        if alive:
            _hand_over(row, lock, owner, place)
            if place.kind == "exclusive":
                return


def _hand_over(row: Row, lock: LockState, owner: str, place: StoredWaiter) -> None:
    is_offer = row.only_offers or place.lease_ms >= 0
    lease_ms = place.seen_ms + SILENCE_MS - row.now_ms if is_offer else -place.lease_ms
    token = grant(row, lock, owner, lease_ms, place.description)
    row.handoffs.append((place.process_id, Handoff(owner, token, row.now_us, is_offer)))


def next_to_end(lock: LockState) -> StoredLease | None:
    return min(lock.holders.values(), default=None)
