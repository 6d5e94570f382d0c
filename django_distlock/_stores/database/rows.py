"""What a row holds. This is a stored format, which processes of different releases share."""

import json
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import sha256

from django_distlock._stores.base import Handoff
from django_distlock._stores.operations import CLAIM_SUFFIX, MessageState
from django_distlock._stores.records import StoredLease, StoredWaiter
from django_distlock._support.text import encode

_MINUTE_MS = 60_000

_dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_dump_names = lru_cache(maxsize=256)(_dump)
# As json.loads and _make, without the checks that a row has no need of.
_load = json.JSONDecoder().raw_decode
_lease, _waiter = partial(tuple.__new__, StoredLease), partial(tuple.__new__, StoredWaiter)


@dataclass(slots=True)
class LockState:
    name: str
    holders: dict[str, StoredLease]  # By owner. None of them has ended.
    queue: dict[str, StoredWaiter]  # By owner, oldest first.


class Row:
    """A name's lock with its task's claim, or one message's mark, as of one moment."""

    def __init__(self, state: str | None, now_us: int) -> None:
        self.now_us = now_us
        self.now_ms = now = now_us // 1000
        self.changed = False
        self.may_look_idle = True
        self.only_offers = False
        self.handoffs: list[tuple[str, Handoff]] = []  # Each with the waiter's process.
        last_token, mark, locks = _load(state)[0] if state else (0, None, ())
        self.last_token: int = last_token
        self.mark: tuple[MessageState, int] | None = mark if mark and mark[1] > now else None
        self.locks: dict[str, LockState] = {}
        for name, holders, queue in locks:
            self.locks[name] = LockState(
                name,
                {owner: _lease(lease) for owner, lease in holders.items() if lease[0] > now},
                {owner: _waiter(place) for owner, place in queue.items()},
            )

    def lock(self, name: str) -> LockState:
        return self.locks.get(name) or self.locks.setdefault(name, LockState(name, {}, {}))

    def state(self) -> str:
        """As JSON in ASCII, which every database stores as it is."""
        locks = [
            (lock.name, lock.holders, lock.queue)
            for lock in self.locks.values()
            if lock.holders or lock.queue or not self.may_look_idle
        ]
        if not (locks or self.mark):
            return f"[{self.last_token},null,[]]"
        return _dump((self.last_token, self.mark, locks))

    def listing(self, prefix: str) -> tuple[str, int]:
        """The prefix and the names that are held, as JSON, and when the last lease ends."""
        names, held_until = [prefix], 0
        for lock in self.locks.values():
            if lock.holders:
                names.append(lock.name)
                held_until = max(held_until, max(lock.holders.values()).expires_ms)
        return _dump_names(tuple(names)), held_until

    def keep_until(self, held_until: int) -> int:
        """When the row may be deleted.

        It outlives its content by a minute, far longer than a write may follow its read. So a
        writer that found no row cannot miss a row that came and went, and its token.
        """
        last_use = max(self.now_ms, held_until, self.last_token // 1000, self.mark_ends())
        return (last_use // _MINUTE_MS + 2) * _MINUTE_MS  # Rounded, so its index seldom changes.

    def mark_ends(self) -> int:
        return self.mark[1] if self.mark else 0


def has_locks(state: str) -> bool:
    return not state.endswith(",[]]")


@lru_cache(maxsize=256)
def lock_key(prefix: str, name: str) -> str:
    """A claim shares its run's row, so that one write can change both."""
    while name.endswith(CLAIM_SUFFIX):
        name = name.removesuffix(CLAIM_SUFFIX)
    return sha256(encode(f"{prefix} lock {name}")).hexdigest()


def mark_key(prefix: str, name: str, message: str) -> str:
    return sha256(encode(f"{prefix} mark {len(name)} {name}{message}")).hexdigest()


def backlog_key(prefix: str, name: str, process_id: str) -> str:
    return sha256(encode(f"{prefix} backlog {process_id} {name}")).hexdigest()
