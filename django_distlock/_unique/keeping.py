"""Ties the claim of a received message to the life of the worker that holds it.

A broker may take an hour to deliver a dead worker's messages again, and their claims would
swallow twins for all that time. So the worker cuts each claim down to a lease, and renews it.
"""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from heapq import heappop, heappush
from math import inf

from django_distlock._stores.operations import ReadMark, Renew
from django_distlock._stores.records import Description
from django_distlock._support.clock import monotonic
from django_distlock._support.durations import SHORTEST_LEASE
from django_distlock._support.threads import Timer
from django_distlock._unique.messages import Message, attempt, tolerating_outage
from django_distlock.exceptions import LockUnavailable

# The sender's confirmation can land just after the cut, and undo it.
_FIRST_RENEWAL = 0.25


def keep_claim(
    message: Message, holder: Description, lease: float, life: float, is_held: Callable[[], bool]
) -> None:
    """For as long as ``is_held()``, and no longer than ``life``. It never waits for the store."""
    now = monotonic()
    with tolerating_outage(message.name):
        _keeper(os.getpid()).add(_Kept(now, message, holder, lease, now + life, is_held))


@dataclass(order=True, slots=True)
class _Kept:
    due: float
    message: Message = field(compare=False)
    holder: Description = field(compare=False)
    lease: float = field(compare=False)
    ends: float = field(compare=False)
    is_held: Callable[[], bool] = field(compare=False)
    is_cut: bool = field(compare=False, default=False)

    def life(self, at_most: float) -> float:
        return max(SHORTEST_LEASE, min(at_most, self.ends - monotonic()))

    def renewal(self, at_most: float) -> tuple[str, str, float]:
        return self.message.claim_name, self.message.queued_owner, self.life(at_most)


class ClaimKeeper(Timer):
    def __init__(self) -> None:
        super().__init__()
        self._arrivals: deque[_Kept] = deque()
        self._heap: list[_Kept] = []

    def add(self, kept: _Kept) -> None:
        self._arrivals.append(kept)
        self.wake_by(kept.due)

    def tick(self) -> float:
        while self._arrivals:
            heappush(self._heap, self._arrivals.popleft())
        now, held, gone = monotonic(), [], []
        while self._heap and self._heap[0].due <= now:
            kept = heappop(self._heap)
            if now < kept.ends and kept.is_held():
                held.append(kept)
            elif kept.is_cut:
                gone.append(kept)
        self._renew([kept for kept in held if kept.is_cut])
        self._cut([kept for kept in held if not kept.is_cut])
        self._restore_if_parked(gone)
        return self._heap[0].due if self._heap else inf

    def _cut(self, claims: list[_Kept]) -> None:
        cuts = [each.message.confirmation(each.holder, each.life(each.lease)) for each in claims]
        for kept, reply in zip(claims, attempt(*cuts), strict=True):
            if reply:
                kept.is_cut = not isinstance(reply, LockUnavailable)
                self._again(kept, min(_FIRST_RENEWAL if kept.is_cut else inf, kept.lease / 3))

    def _renew(self, claims: list[_Kept]) -> None:
        if not claims:
            return
        (reply,) = attempt(Renew([each.renewal(each.lease) for each in claims]))
        answers = [reply] * len(claims) if isinstance(reply, LockUnavailable) else reply
        for kept, may_stand in zip(claims, answers, strict=True):
            if may_stand:
                self._again(kept, kept.lease / 3)

    def _restore_if_parked(self, claims: list[_Kept]) -> None:
        """Parking gives a claim its whole life back, and a renewal here may have followed that."""
        states = attempt(*(ReadMark(each.message.name, each.message.identity) for each in claims))
        parked = [each for each, state in zip(claims, states, strict=True) if state == "waiting"]
        if parked:
            attempt(Renew([each.renewal(inf) for each in parked]))

    def _again(self, kept: _Kept, delay: float) -> None:
        kept.due = monotonic() + delay
        heappush(self._heap, kept)


@cache
def _keeper(pid: int) -> ClaimKeeper:
    return ClaimKeeper()
