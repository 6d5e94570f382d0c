"""This process's waiters: keeps their places alive, and wakes them."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

from django_distlock.exceptions import LockUnavailable
from django_distlock.store.daemon import Timer
from django_distlock.store.layout import Place
from django_distlock.store.listener import Listener
from django_distlock.store.scripts import CHECK_IN

if TYPE_CHECKING:
    from django_distlock.store.base import Store

# A release's message, as (token, Redis's time in microseconds), or None for "ask again".
Handoff = tuple[int, int] | None

_INTERVAL = 0.5
_INTERVAL_WITHOUT_MESSAGES = 0.05
_OWNERS_PER_CALL = 500


@dataclass(slots=True)
class Waiter:
    place: Place
    wake: Callable[[Handoff], object]
    queued: bool = False


class WaitingRoom(Timer):
    def __init__(self, store: "Store") -> None:
        super().__init__()
        self._store = store
        self._link = store.new_link()
        channel = store.layout.channel(store.process_id)
        self._listener = Listener(store.topology, channel, self._on_message, self._check_in_now)
        self._can_be_direct = store.topology.counts_subscribers and not store.replicas
        self._direct_address, self._offer_address = b"1 " + channel, b"0 " + channel
        self.waiters: dict[bytes, Waiter] = {}

    def address(self) -> tuple[bool, bytes]:
        """Whether a waiter may enter on a message alone, and how a release reaches it."""
        if self._can_be_direct and self._listener.subscribed:
            return True, self._direct_address
        return False, self._offer_address

    def keep_place(self, waiter: Waiter, lease_ends_in: float = inf) -> None:
        waiter.queued = True
        self._listener.start()
        self.wake_by(time.monotonic() + min(self._interval(), lease_ends_in))

    def tick(self) -> float:
        by_name = defaultdict(list)
        for owner, waiter in self.waiters.copy().items():
            if waiter.queued:
                by_name[waiter.place.name].append(owner)
        if not by_name:
            return inf
        calls = []
        for name, owners in by_name.items():
            place = self._store.place(name)
            for start in range(0, len(owners), _OWNERS_PER_CALL):
                batch = owners[start : start + _OWNERS_PER_CALL]
                calls.append(self._store.call(CHECK_IN, place, *batch))
        due = time.monotonic() + self._interval()
        for reply in self._link.run(calls, timeout=2 * _INTERVAL):
            if not isinstance(reply, LockUnavailable):
                due = min(due, time.monotonic() + reply[0] / 1000)
                for owner in reply[1:]:
                    self._wake(owner, None)
        return due

    def stop(self) -> None:
        self._listener.stop()
        super().stop()

    def finish(self) -> None:
        self._link.close()

    def _interval(self) -> float:
        return _INTERVAL if self._listener.subscribed else _INTERVAL_WITHOUT_MESSAGES

    def _check_in_now(self) -> None:
        """A message may have been sent while nobody listened."""
        if self.waiters:
            self.wake_by(0)

    def _on_message(self, payload: bytes) -> None:
        owner, token, granted_at = payload.split()
        self._wake(owner, (int(token), int(granted_at)))

    def _wake(self, owner: bytes, handoff: Handoff) -> None:
        if waiter := self.waiters.get(owner):
            waiter.queued = False
            waiter.wake(handoff)
