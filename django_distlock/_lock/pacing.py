"""``rate``: an entry is counted, and nothing is held."""

from functools import partial
from math import inf
from typing import Any

from django_distlock._leases.io import IO
from django_distlock._leases.service import current_service
from django_distlock._lock.block import Block
from django_distlock._lock.lease import Lease
from django_distlock._lock.request import Request
from django_distlock._lock.scopes import given_name
from django_distlock._stores.operations import Admit
from django_distlock._stores.records import Description
from django_distlock._support.durations import LONGEST
from django_distlock._support.rates import Rate
from django_distlock.exceptions import LockBusy
from django_distlock.signals import lock_acquired, lock_busy, lock_released

_NAP = 2.0  # A waiter asks this often, so that a dead one soon loses its place.


def block_for(io: IO, request: Request) -> "Block | RateBlock":
    rate = request.options.rate
    return RateBlock(io, request, rate) if rate else Block(io, request)


class Entry:
    """One caller's way into a rate.

    The store cannot see when the caller goes on, so it counts the entry a little longer than the
    window. A caller that has missed that grace asks again.
    """

    def __init__(self, name: str, rate: Rate, caller: Description, place: str = "") -> None:
        self._client = current_service().client
        self._name, self._rate = name, rate
        self._fresh_until, self.token = -inf, 0
        given, owner = given_name(name), self._client.new_owner()
        stored = f"{name.removesuffix(given)}rate:{rate.window:.12g}s:{given}"
        terms = (stored, owner, place or owner, rate.entries, rate.window)
        self._admit = partial(Admit, *terms, description=caller)

    async def enter(self, io: IO, give_up_at: float) -> None:
        """Raises ``LockBusy`` as soon as there will be no room in time."""
        clock, grace = self._client.clock, min(max(self._rate.window / 40, 0.004), 1)
        while (sent := clock.now()) >= self._fresh_until:
            patience = min(max(0, give_up_at - sent), LONGEST)
            reply = await io.ask(self._client, self._admit(grace, patience, _NAP))
            if isinstance(reply, int):
                self.token, self._fresh_until = reply, sent + 0.7 * grace
                grace = min(2 * (clock.now() - sent), 8 * grace)
            elif reply.has_queued:
                await io.mailbox(clock).take(clock.now() + min(reply.room_in, _NAP))
            else:
                raise LockBusy(self._name, f"its rate of {self._rate.text}", reply.room_in)

    def queueing(self, nap: float) -> Admit:
        """What keeps its place and does not enter."""
        return self._admit(0, LONGEST, nap)


class RateBlock:
    def __init__(self, io: IO, request: Request, rate: Rate) -> None:
        if len(request.names) != 1:
            raise TypeError(f"A rate takes one name, not {len(request.names)}. Nest the blocks.")
        self._io, self._request, (self._name,) = io, request, request.names
        self._terms = request.terms(io, self._name)
        self._entry = Entry(self._name, rate, self._terms.description)
        self._clock = request.service.client.clock

    async def enter(self) -> Lease:
        asked, trace = self._clock.now(), self._request.service.begin_trace(self._name, self._terms)
        try:
            await self._entry.enter(self._io, self._request.give_up_at)
        except BaseException as error:
            if trace:
                trace.fail(error)
            if isinstance(error, LockBusy):
                await self._announce(lock_busy, waited=self._clock.now() - asked)
            raise
        if trace:
            trace.end("acquired")
        self._entered = self._clock.now()
        await self._announce(lock_acquired, token=self._entry.token, waited=self._entered - asked)
        return Lease([])

    async def exit(self, error: BaseException | None) -> None:
        if not isinstance(error, GeneratorExit):  # A coroutine that is destroyed cannot wait.
            held = self._clock.now() - self._entered
            await self._announce(lock_released, token=self._entry.token, held=held)

    async def _announce(self, signal: Any, **details: float) -> None:
        if signal.has_audience():
            about = {"name": self._name, "label": self._terms.label, "kind": "rate"}
            await self._io.run(partial(signal.announce, **about, **details))
