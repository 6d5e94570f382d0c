"""Looks at this process's long holds and waits, from a thread that short ones never wake.

It reports what each holder is doing to the store, and breaks the deadlocks that the reports show.
"""

import json
import threading
from asyncio import Task
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from django_distlock._leases.client import Client
from django_distlock._leases.diagnostics.deadlocks import Contest, View, confirmed_deadlocks
from django_distlock._leases.diagnostics.stacks import Stacks
from django_distlock._leases.grant import Grant
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.waiting_room import Waiter
from django_distlock._stores.base import Replies, unwrap
from django_distlock._stores.operations import ListHolders, ListWaiters, Operation, Report
from django_distlock._stores.records import Wait
from django_distlock._support.threads import NoThread, Timer
from django_distlock.exceptions import LockUnavailable

LONG_HOLD = 3.0
_LONG_WAIT = 0.5
_REPORT_LIFE = 5.0
_REFRESHES_PER_SECOND = 20  # Each is a write, which many holders must not multiply.
_INTERVAL = 1.0
_INTERVAL_WHILE_WAITING = 0.25
_PATIENCE = 1.0
_REPORTS_AT_ONCE = 200
_VIEWS_KEPT = 4  # Enough to span a check-in.


class _Sent(NamedTuple):
    wait: Wait | None
    stale_at: float


class Watcher(Timer):
    def __init__(
        self, client: Client, grants: Callable[[], list[Grant]], waiters: dict[str, Waiter]
    ) -> None:
        super().__init__(client.clock)
        self._client = client
        self._grants = grants
        self._waiters = waiters
        self._sent: dict[str, _Sent] = {}  # By owner.
        self._views: deque[View] = deque(maxlen=_VIEWS_KEPT)

    def watch_wait(self, waiter: Waiter) -> None:
        """Called in the waiter's own thread. One that holds nothing is no link in any cycle."""
        if waiter.terms.loans_of(waiter.terms.actor):
            waiter.thread, waiter.long_at = threading.get_ident(), self._clock.now() + _LONG_WAIT
            self.look_by(waiter.long_at)

    def look_by(self, due: float) -> None:
        with suppress(NoThread):  # Locks work without it, and a deadlock then ends in LockBusy.
            self.wake_by(due)

    def tick(self) -> float:
        now = self._clock.now()
        waiters = {owner: w for owner, w in self._waiters.copy().items() if w.long_at < inf}
        long = {owner: waiter for owner, waiter in waiters.items() if waiter.long_at <= now}
        reports, sent = self._prepare_reports(long, now)
        for report, reply in zip(reports, self._ask(reports), strict=True):
            if not isinstance(reply, LockUnavailable):
                self._sent[report.owner] = sent[report.owner]
        if long:
            with suppress(LockUnavailable):
                self._break_deadlocks(long)
            return self._clock.now() + _INTERVAL_WHILE_WAITING
        self._views.clear()
        next_look = self._clock.now() + _INTERVAL if self._sent else inf
        return min([next_look, *(waiter.long_at for waiter in waiters.values())])

    def _prepare_reports(
        self, waiters: dict[str, Waiter], now: float
    ) -> tuple[list[Report], dict[str, _Sent]]:
        """For the holders whose wait has changed, and then for those with the oldest stacks."""
        stacks, due = Stacks(), []
        waits = dict(pair for each in waiters.items() for pair in self._waits(*each, stacks))
        known, self._sent = self._sent, {}
        for grant in self._grants():
            if not (grant.lost or grant.ended):
                sent = known.get(grant.owner) or _Sent(None, grant.started + LONG_HOLD)
                self._sent[grant.owner] = sent
                stale_at = sent.stale_at if waits.get(grant.owner) == sent.wait else -inf
                if stale_at <= now:
                    due.append((stale_at, grant))
        chosen = [grant for _, grant in sorted(due, key=lambda pair: pair[0])[:_REPORTS_AT_ONCE]]
        reports = [
            Report(each.name, each.owner, _json(waits.get(each.owner)), _json(stacks.of(each)))
            for each in chosen
        ]
        stale_at = now + max(_REPORT_LIFE, len(self._sent) / _REFRESHES_PER_SECOND)
        return reports, {each.owner: _Sent(waits.get(each.owner), stale_at) for each in chosen}

    def _waits(self, owner: str, waiter: Waiter, stacks: Stacks) -> Iterator[tuple[str, Wait]]:
        """For each hold that cannot be left before this wait is over, its owner and the wait."""
        actor = waiter.terms.actor()
        # A task's threads go their own way once it has cancelled them.
        is_awaited = isinstance(actor, Task) and stacks.thread_awaited_by(actor) == waiter.thread
        for grant, lent_to in waiter.terms.loans_of(waiter.terms.actor) or ():
            terms = grant.terms
            if lent_to and lent_to.ident != waiter.thread:
                continue
            if grant.thread == waiter.thread or (is_awaited and not terms.blocking):
                is_endless = terms.renew and terms.max_hold is None
                yield grant.owner, Wait(waiter.name, owner if is_endless else "")

    def _break_deadlocks(self, waiters: dict[str, Waiter]) -> None:
        view = self._read_view({waiter.name for waiter in waiters.values()})
        for owner, error in confirmed_deadlocks(view, self._views, waiters).items():
            waiters[owner].mailbox.put(error)
        self._views.append(view)

    def _read_view(self, names: set[str]) -> View:
        """These locks, those that their holders wait for, and so on."""
        view: View = {}
        read: set[str] = set()
        while names:
            read |= names
            waiting = defaultdict(list)
            for holder in unwrap(self._ask([ListHolders(list(names))])[0]):
                if holder._waiting_as:
                    waiting[holder.name].append(holder)
            queues = self._ask([ListWaiters(name) for name in waiting])
            for (name, holders), queue in zip(waiting.items(), queues, strict=True):
                view[name] = Contest(holders, unwrap(queue))
            names = {each.waiting_for for holders in waiting.values() for each in holders} - read
        return view

    def _ask(self, operations: Sequence[Operation]) -> Replies:
        if not operations:
            return []
        try:
            return finish(BLOCKING.execute(self._client, operations, _PATIENCE))
        except Exception as cause:  # Renewals and check-ins meet it too, and they tell of it.
            return [LockUnavailable(repr(cause))] * len(operations)


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
