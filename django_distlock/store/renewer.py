"""Renews every lease of this process from one thread, in batches."""

from collections.abc import Sequence
from math import inf
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any
from weakref import ref

from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import lock_lost, logger
from django_distlock.store.daemon import STOP, Daemon, Timer
from django_distlock.store.grant import Grant, deadline_of
from django_distlock.store.scripts import RENEW, milliseconds

if TYPE_CHECKING:
    from django_distlock.store.base import Store

# As fractions of a lease.
_EARLY = 1 / 12  # Leases that are nearly due join the batch.
_PATIENCE = 1 / 5  # Leaves time to reconnect after a silent connection.
_RETRY = 1 / 20

_LONGEST_RETRY = 0.25


class Herald(Daemon):
    """Sends ``lock_lost`` for the renewer, which a slow receiver must not hold up."""

    def step(self, inbox: "SimpleQueue[Any]") -> bool:
        details = inbox.get()
        if details is not STOP:
            lock_lost.announce(**details)
        return details is not STOP


class Renewer(Timer):
    def __init__(self, store: "Store") -> None:
        super().__init__()
        self._store = store
        self._link = store.new_link()
        self._herald = Herald()
        self._failing = False
        # Weak, so that a lease which its holder dropped, say on an interrupt, runs out.
        self._grants: dict[bytes, ref[Grant]] = {}

    def add(self, grant: Grant) -> None:
        self._grants[grant.owner] = ref(grant)
        self.wake_by(min(grant.renew_at, grant.deadline))

    def remove(self, grant: Grant) -> bool:
        return self._grants.pop(grant.owner, None) is not None

    def grants(self) -> list[Grant]:
        return [grant for weak in self._grants.copy().values() if (grant := weak())]

    def tick(self) -> float:
        grants = [grant for grant in self.grants() if self._still_held(grant)]
        now = monotonic()
        due = [grant for grant in grants if grant.renew_at - grant.terms.ttl * _EARLY <= now]
        if any(grant.renew_at <= now for grant in due):
            shortest = min(grant.terms.ttl for grant in grants if grant.terms.renew)
            self._renew(due, timeout=shortest * _PATIENCE)
        times = (min(grant.renew_at, grant.deadline) for grant in grants if self._still_held(grant))
        return min(times, default=inf)

    def stop(self) -> None:
        self._herald.stop()
        super().stop()

    def finish(self) -> None:
        self._link.close()

    def _still_held(self, grant: Grant) -> bool:
        if grant.lost and not grant.ended and grant.claim_loss_report():
            self._herald.send(grant.details_at_end())
        return not (grant.lost or grant.ended)

    def _renew(self, grants: Sequence[Grant], timeout: float) -> None:
        sent = monotonic()

        def lease_of(grant: Grant) -> float:
            return max(0.001, min(grant.terms.ttl, grant.final_deadline - sent))

        batches, calls = self._store.batch(
            RENEW, grants, lambda grant: (grant.owner, milliseconds(lease_of(grant)))
        )
        failure = None
        for batch, reply in zip(batches, self._link.run(calls, timeout), strict=True):
            if isinstance(reply, LockUnavailable):
                failure = reply
                for grant in batch:
                    grant.renew_at = monotonic() + min(grant.terms.ttl * _RETRY, _LONGEST_RETRY)
                continue
            for grant, held in zip(batch, reply, strict=True):
                if grant.ended or grant.lost:
                    continue
                if held:
                    lease = lease_of(grant)
                    grant.deadline = deadline_of(sent, lease)
                    grant.renew_at = sent + lease / 3 if lease == grant.terms.ttl else inf
                else:
                    grant.mark_lost()
        if failure and not self._failing:
            logger.warning("Leases could not be renewed, and will be tried again. %s", failure)
        self._failing = failure is not None
