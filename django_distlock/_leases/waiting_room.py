"""This process's waiters: keeps their places alive, and wakes them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from django_distlock._leases.client import Client, run_unattended
from django_distlock._leases.grant import Terms
from django_distlock._stores.base import Handoff
from django_distlock._stores.operations import Address, CheckIn
from django_distlock._support.threads import NoThread, Timer
from django_distlock.exceptions import LockDeadlock, LockUnavailable

_INTERVAL = 0.5
_INTERVAL_WITHOUT_MESSAGES = 0.05
_OWNERS_PER_CHECK_IN = 500


@dataclass(slots=True)
class Waiter:
    name: str
    terms: Terms
    wake: Callable[[Handoff | LockDeadlock | None], object]  # None means "ask again".
    queued: bool = False
    # If it holds other locks: where it waits, and when that will have been long.
    thread: int = 0
    long_at: float = inf


class WaitingRoom(Timer):
    def __init__(self, client: Client) -> None:
        super().__init__(client.clock)
        store, process_id = client.store, client.process_id
        self._session = store.session()
        self.listener = store.listener(process_id, self._on_handoff, self._check_in_now)
        self._polling = Address(process_id, direct=False)
        self._listening = Address(process_id, direct=store.hands_over_directly)
        self.waiters: dict[str, Waiter] = {}

    def address(self) -> Address:
        return self._listening if self.listener.listening else self._polling

    def keep_place(self, waiter: Waiter, next_end: float) -> None:
        waiter.queued = True
        self.wake_by(self._clock.now() + min(self._interval(), next_end))
        with suppress(NoThread):  # Polling will do.
            self.listener.start()

    def tick(self) -> float:
        by_name = defaultdict(list)
        for owner, waiter in self.waiters.copy().items():
            if waiter.queued:
                by_name[waiter.name].append(owner)
        if not by_name:
            return inf
        check_ins = [
            CheckIn(name, owners[start : start + _OWNERS_PER_CHECK_IN])
            for name, owners in by_name.items()
            for start in range(0, len(owners), _OWNERS_PER_CHECK_IN)
        ]
        due = self._clock.now() + self._interval()
        for reply in run_unattended(self._session, check_ins, timeout=2 * _INTERVAL):
            if not isinstance(reply, LockUnavailable):
                due = min(due, self._clock.now() + reply.next_end)
                for owner in reply.called:
                    self._wake(owner, None)
        return due

    def stop(self) -> None:
        self.listener.stop()
        super().stop()

    def finish(self) -> None:
        self._session.close()

    def _interval(self) -> float:
        return _INTERVAL if self.listener.listening else _INTERVAL_WITHOUT_MESSAGES

    def _check_in_now(self) -> None:
        """A message may have been sent while nobody listened."""
        if self.waiters:
            self.wake_by(0)

    def _on_handoff(self, handoff: Handoff) -> None:
        self._wake(handoff.owner, handoff)

    def _wake(self, owner: str, handoff: Handoff | None) -> None:
        if waiter := self.waiters.get(owner):
            waiter.queued = False
            waiter.wake(handoff)
