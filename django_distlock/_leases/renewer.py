"""Renews every lease of this process from one thread, in batches."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from math import inf
from weakref import ref

from django_distlock._leases.client import Client, run_unattended
from django_distlock._leases.diagnostics.watcher import LONG_HOLD
from django_distlock._leases.grant import Grant, deadline_of
from django_distlock._stores.operations import Renew, Transfer
from django_distlock._support.durations import SHORTEST_LEASE
from django_distlock._support.threads import STOP, Daemon, Inbox, NoThread, Timer
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import lock_lost, logger

# As fractions of a lease.
_EARLY = 1 / 12  # Leases that are nearly due join the batch.
_PATIENCE = 1 / 5  # Leaves time to reconnect after a silent connection.
_RETRY = 1 / 20

_LONGEST_RETRY = 0.25
_WATCHER_DELAY = 0.5  # Keeps frequent renewals from waking it as often.

# A batch is sized to take about this long, so that an urgent lease waits behind no more.
_BATCH_TIME = 0.25
_SMALLEST_BATCH, _FIRST_BATCH = 5, 20

_KEPT_BATCH = 50  # However many are due, a grant waits behind no more than these.


@dataclass(order=True, slots=True)
class KeptLease:
    """A lease that no block holds, such as a task's claim. Nobody is told if it is lost.

    From ``due`` on, ``transfer`` restarts it, while ``is_wanted()`` and never past ``ends``.
    """

    due: float
    ends: float
    transfer: Transfer = field(compare=False)
    is_wanted: Callable[[], bool] = field(compare=False)
    # The second restart comes soon, as a write by its last keeper may land just after the first.
    pause: float = 0.25


class LossReporter(Daemon):
    """Sends ``lock_lost`` for the renewer, which a slow receiver must not hold up."""

    def step(self, inbox: Inbox) -> bool:
        details = inbox.get()
        if details is not STOP:
            lock_lost.announce(**details)
        return details is not STOP


class _Pace:
    """Sizes batches by how long the last ones took."""

    def __init__(self) -> None:
        self.size = _FIRST_BATCH
        self.took = 0.0  # The last batch that was answered.
        self._latency = 0.0  # What even the smallest takes.

    def note(self, size: int, took: float, timeout: float) -> None:
        self.took = took
        if size <= _SMALLEST_BATCH:
            self._latency = took
        if took > max(min(_BATCH_TIME, timeout / 2), 2 * self._latency):
            self.size = max(_SMALLEST_BATCH, size // 2)
        elif size == self.size:
            self.size += size // 2

    def note_failure(self, size: int) -> None:
        if size > _SMALLEST_BATCH:
            self.size = max(_SMALLEST_BATCH, size // 2)


class Renewer(Timer):
    def __init__(self, client: Client, look_by: Callable[[float], None]) -> None:
        super().__init__(client.clock)
        self._session = client.store.session()
        self._look_by = look_by  # Has the watcher look at long holds.
        self._reporter = LossReporter()
        self._failing = False
        self._pace, self._is_paced = _Pace(), client.store.paces_renewals
        self._grants: dict[str, ref[Grant]] = {}
        self._arrivals: deque[KeptLease] = deque()
        self._kept: list[KeptLease] = []  # A heap, which only the thread touches.

    def keep(self, kept: KeptLease) -> None:
        self._arrivals.append(kept)
        self.wake_by(kept.due)

    def add(self, grant: Grant) -> None:
        grant.join(self._grants)
        self.wake_by(min(grant.renew_at, grant.deadline, grant.started + LONG_HOLD))

    def grants(self) -> list[Grant]:
        return [grant for weak in self._grants.copy().values() if (grant := weak())]

    def tick(self) -> float:
        grants = [grant for grant in self.grants() if self._still_held(grant)]
        now = self._clock.now()
        if grants:
            self._look_by(max(now + _WATCHER_DELAY, min(g.started for g in grants) + LONG_HOLD))
        due = [grant for grant in grants if grant.renew_at - grant.terms.ttl * _EARLY <= now]
        if any(grant.renew_at <= now for grant in due):
            # The most urgent first, but not those that would end on the way: all would, in turn.
            too_late = now + 2 * self._pace.took
            due.sort(key=lambda each: (each.deadline < too_late, each.deadline))
            if self._is_paced:
                del due[self._pace.size :]
            # The shortest lease sets the pace, until a longer one is half gone and needs its own.
            shortest = min(grant.terms.ttl for grant in grants if grant.terms.renew)
            urgent = [each.terms.ttl for each in due if each.deadline - now < each.terms.ttl / 2]
            self._renew(due, timeout=max([shortest, *urgent]) * _PATIENCE)
        self._restart_kept(grants)
        times = (min(grant.renew_at, grant.deadline) for grant in grants if self._still_held(grant))
        return min(min(times, default=inf), self._kept[0].due if self._kept else inf)

    def stop(self) -> None:
        self._reporter.stop()
        super().stop()

    def finish(self) -> None:
        self._session.close()

    def _still_held(self, grant: Grant) -> bool:
        if grant.lost and not grant.ended and grant.claim_loss_report():
            try:
                self._reporter.send(grant.details_at_end())
            except NoThread:
                lock_lost.announce(**grant.details_at_end())
        return not (grant.lost or grant.ended)

    def _renew(self, grants: Sequence[Grant], timeout: float) -> None:
        sent = self._clock.now()
        leases = [
            (grant.name, grant.owner, max(0.001, min(grant.terms.ttl, grant.final_deadline - sent)))
            for grant in grants
        ]
        (reply,) = run_unattended(self._session, [Renew(leases)], timeout)
        answers = [reply] * len(grants) if isinstance(reply, LockUnavailable) else reply
        failure = None
        for grant, (_, _, lease), stands in zip(grants, leases, answers, strict=True):
            if isinstance(stands, LockUnavailable):
                failure = stands
                grant.renew_at = self._clock.now() + min(grant.terms.ttl * _RETRY, _LONGEST_RETRY)
            elif grant.ended or grant.lost:
                continue
            elif stands:
                grant.deadline = deadline_of(sent, lease)
                grant.renew_at = sent + lease / 3 if lease == grant.terms.ttl else inf
            else:
                grant.mark_lost()
        if failure and not self._failing:
            logger.warning("Leases could not be renewed, and will be tried again. %s", failure)
        self._failing = failure is not None
        if failure:
            self._pace.note_failure(len(grants))
        else:
            self._pace.note(len(grants), self._clock.now() - sent, timeout)

    def _restart_kept(self, grants: Sequence[Grant]) -> None:
        while self._arrivals:
            heappush(self._kept, self._arrivals.popleft())
        now, batch, transfers = self._clock.now(), list[KeptLease](), []
        while self._kept and self._kept[0].due <= now and len(batch) < _KEPT_BATCH:
            kept = heappop(self._kept)
            if now + SHORTEST_LEASE <= kept.ends and kept.is_wanted():
                batch.append(kept)
                lease = min(kept.transfer.lease, kept.ends - now)
                transfers.append(replace(kept.transfer, lease=lease))
        if not batch:
            return
        leases = [grant.terms.ttl for grant in grants if grant.terms.renew]
        timeout = min(leases) * _PATIENCE if leases else None
        replies = run_unattended(self._session, transfers, timeout)
        for kept, may_stand in zip(batch, replies, strict=True):
            if may_stand and now + kept.transfer.lease < kept.ends:
                kept.due, kept.pause = (
                    self._clock.now() + min(kept.pause, kept.transfer.lease / 3),
                    inf,
                )
                heappush(self._kept, kept)
