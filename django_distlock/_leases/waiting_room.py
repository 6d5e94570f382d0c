"""This process's waiters: keeps their places alive, and wakes them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from django_distlock._leases.client import Client, run_unattended
from django_distlock._leases.grant import Terms, ending
from django_distlock._leases.io import Mailbox, Operations
from django_distlock._stores.base import Handoff, Replies
from django_distlock._stores.operations import SILENCE, Address, CheckIn, Operation
from django_distlock._support.threads import NoThread, Timer
from django_distlock.exceptions import LockUnavailable

_INTERVAL = 0.5
_INTERVAL_WITHOUT_MESSAGES = 0.05
_OWNERS_PER_CHECK_IN = 500


@dataclass(slots=True)
class Waiter:
    name: str
    terms: Terms
    give_up_at: float
    mailbox: Mailbox  # For a Handoff, a LockDeadlock, or None, which means "ask again".
    queued: bool = False
    seen_queued: float = -inf  # When the last request that found it in the queue was sent.
    # If it holds other locks: where it waits, and when that will have been long.
    thread: int = 0
    long_at: float = inf

    def could_enter(self, now: float) -> bool:
        loop = self.mailbox.loop
        return now < self.give_up_at and (not loop or loop.is_running())


class WaitingRoom(Timer):
    def __init__(self, client: Client) -> None:
        super().__init__(client.clock)
        store, process_id = client.store, client.process_id
        self._session = store.session()
        self.listener = store.listener(process_id, self._on_handoff, self._check_in_now)
        self._polling = Address(process_id, direct=False)
        self._listening = Address(process_id, direct=store.hands_over_directly)
        self.waiters: dict[str, Waiter] = {}
        self._leavers: dict[str, tuple[Operation, float]] = {}  # By owner, and until when.

    def address(self) -> Address:
        return self._listening if self.listener.listening else self._polling

    def keep_place(self, waiter: Waiter, next_end: float) -> None:
        waiter.queued = True
        self.wake_by(self._clock.now() + min(self._interval(), next_end))
        with suppress(NoThread):  # Polling will do.
            self.listener.start()

    def see_off(self, owner: str, waiter: Waiter) -> None:
        """Give up the place of a waiter that could not. It may yet be handed a whole lease."""
        leaving = ending(waiter.name, owner, waiter.terms.fallback)
        self._leavers[owner] = leaving, self._clock.now() + SILENCE + 2 * _INTERVAL
        with suppress(NoThread):
            self.wake_by(self._clock.now() + self._interval())

    def tick(self) -> float:
        for owner, waiter in self.waiters.copy().items():
            if (loop := waiter.mailbox.loop) and loop.is_closed() and self.waiters.pop(owner, None):
                self.see_off(owner, waiter)
        if not (self.waiters or self._leavers):
            return inf
        due = self._check_in()
        self._release_leavers()
        return due

    def stop(self) -> None:
        self.listener.stop()
        super().stop()

    def finish(self) -> None:
        self._session.close()

    def _check_in(self) -> float:
        sent, by_name = self._clock.now(), defaultdict[str, list[str]](list)
        waiters = self.waiters.copy()
        for owner, waiter in waiters.items():
            if waiter.queued and waiter.could_enter(sent):
                by_name[waiter.name].append(owner)
            elif waiter.queued:
                self._wake(owner, None)  # It keeps its own place, if its loop runs again in time.
        check_ins = [
            CheckIn(name, owners[start : start + _OWNERS_PER_CHECK_IN])
            for name, owners in by_name.items()
            for start in range(0, len(owners), _OWNERS_PER_CHECK_IN)
        ]
        due = sent + self._interval()
        for check_in, reply in zip(check_ins, self._run_all(check_ins), strict=True):
            if not isinstance(reply, LockUnavailable):
                due = min(due, self._clock.now() + reply.next_end)
                for owner in set(check_in.owners).difference(reply.called):
                    waiters[owner].seen_queued = sent
                for owner in reply.called:
                    self._wake(owner, None)
        return due

    def _release_leavers(self) -> None:
        leavers = self._leavers.copy()
        replies = self._run_all([leaving for leaving, _ in leavers.values()])
        for (owner, (_, until)), reply in zip(leavers.items(), replies, strict=True):
            if not isinstance(reply, LockUnavailable) or self._clock.now() > until:
                self._leavers.pop(owner, None)

    def _run_all(self, batch: Operations) -> Replies:
        return run_unattended(self._session, batch, timeout=2 * _INTERVAL) if batch else []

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
            waiter.mailbox.put(handoff)
