"""A call's turn under a rate."""

from typing import NamedTuple

from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.service import ask, current_service
from django_distlock._lock.pacing import Entry
from django_distlock._support.rates import Rate, parse_rate
from django_distlock._tasks.claims import claimant


class Pace(NamedTuple):
    name: str
    rate: Rate

    def __str__(self) -> str:
        return f"{self.rate.text} {self.name}"

    @classmethod
    def from_text(cls, text: str) -> "Pace":
        rate, name = text.split(" ", 1)
        return cls(name, parse_rate(rate))


class Turn:
    """``place`` is the same for whoever queues for the call, and for the worker that runs it."""

    def __init__(self, pace: Pace, task_name: str, place: str = "") -> None:
        caller = claimant(task_name, rate=pace.rate.text)
        self._entry = Entry(pace.name, pace.rate, caller, place)

    def take(self, wait: float) -> None:
        """Raises ``LockBusy``. Taking it again counts once, and is free if done at once."""
        finish(self._entry.enter(BLOCKING, current_service().client.clock.now() + wait))

    def queue(self, nap: float) -> float:
        """Keep its place for ``nap`` at most, and return how soon there is room for it."""
        (reply,) = ask(self._entry.queueing(nap))
        return float(reply.room_in)
