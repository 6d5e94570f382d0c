"""Decides whether a call that a worker has received runs now, waits, or is needless."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django_distlock._core.block import Block
from django_distlock._core.lease import Lease
from django_distlock._core.request import Request
from django_distlock._leases.grant import Grant
from django_distlock._leases.inspection import holders_of
from django_distlock._leases.io import BLOCKING, IO, finish
from django_distlock._leases.releasing import release
from django_distlock._stores.operations import Renew
from django_distlock._unique import backlog, waking
from django_distlock._unique.backlog import NoBacklog
from django_distlock._unique.messages import Message, NotStarted, ask, tolerating_outage
from django_distlock._unique.waking import Waker
from django_distlock.exceptions import LockBusy

# Ends a ticket that has been shown, where even a second delivery of that copy must not run.
_USED = "!"


class Verdict(Enum):
    PARKED = auto()  # The table has it, so the worker lets go of the message.
    COPY = auto()  # Another copy has run, or will.
    TWIN = auto()  # It is dispensable, and a twin is running.
    REVOKED = auto()  # While it waited.
    LATER = auto()  # Nothing else has it for sure, so the message must be sent again.


class Run:
    """The entered blocks of a call: its place under a limit, if any, and then its own lease."""

    def __init__(self, requests: Sequence[Request]) -> None:
        with ExitStack() as blocks:
            self.lease = [blocks.enter_context(_entered(request)) for request in requests][-1]
            self.blocks = blocks.pop_all()


@dataclass
class Arrival:
    """One delivery of a message."""

    message: Message
    requests: Sequence[Request]  # As ``Run`` takes them.
    waker: Waker
    task_id: str
    key: str  # Its row's, if it has one or gets one.
    row: Callable[[], dict[str, Any]]  # The fields that let it be sent again.
    claim_life: float
    ticket: str  # Empty unless it has been woken.
    is_repeat: bool  # An earlier delivery may have been parked.
    is_dispensable: bool
    at_least_once: bool
    is_revoked: Callable[[], bool]

    @property
    def line(self) -> str:
        return self.requests[0].names[0]

    def admit(self) -> Run | Verdict:
        """After a ``LockUnavailable``, ``LockLost`` or ``NoBacklog``, go on as for ``LATER``."""
        if self.ticket:
            if self.is_revoked():
                return Verdict.REVOKED if self._take_row() else Verdict.COPY
        else:
            # If the table is silent and has it after all, the marker stops the second run.
            with suppress(NoBacklog):
                if self.is_repeat and backlog.knows(self.key):
                    return Verdict.COPY
            if self._has_calls_ahead():
                return self._wait()
        try:
            return self._start()
        except LockBusy:
            return self._wait()
        except NotStarted as refusal:
            if refusal.reason == "busy":
                return self._wait()
            return self._drop_copy() if refusal.reason == "finished" else Verdict.LATER

    def _has_calls_ahead(self) -> bool:
        with suppress(NoBacklog):
            return waking.is_flagged(self.line) and bool(backlog.first_in(self.line, 1))
        return False

    def _start(self) -> Run:
        *places, run = requests = [copy(request) for request in self.requests]
        grants: list[Grant] = []
        try:
            grants += [finish(place.obtain(BLOCKING, self.line)) for place in places]
            terms = run.terms(BLOCKING, self.message.name)
            grants.append(self.message.start(terms, self.claim_life))
            # Last, so that a worker's death before this point leaves the call waiting.
            if self.ticket and not self._take_row():
                raise NotStarted("finished")
            for request, grant in zip(requests, grants, strict=True):
                request.source = _giving(grant)
            return Run(requests)
        except BaseException:
            finish(release(BLOCKING, grants))
            raise

    def _take_row(self) -> bool:
        shown = self.ticket
        if not (self.at_least_once or shown.endswith(_USED)):
            self.ticket += _USED  # First, as the write may be stored and yet fail.
        return backlog.take(self.key, shown, self.ticket, self.waker.memory) or self._outlives_row()

    def _outlives_row(self) -> bool:
        """A row goes some time after its call starts. Only an interrupted run is due then."""
        return self.at_least_once and self.is_repeat and not backlog.knows(self.key)

    def _drop_copy(self) -> Verdict:
        if self.ticket:
            self._take_row()
        return Verdict.COPY

    def _wait(self) -> Verdict:
        message = self.message
        if message.has_run():
            return self._drop_copy()
        twins = holders_of([message.name]) if self.is_dispensable else []
        if any(twin.task_id != self.task_id for twin in twins):
            return Verdict.TWIN
        limit = self.requests[0].options.limit if self.line != message.name else 0
        fields = self.row() | {"line": self.line, "run": message.name, "limit": limit}
        if not self.ticket or self._outlives_row():
            backlog.park(self.key, task_id=self.task_id, identity=message.identity, **fields)
        elif not backlog.park_again(self.key, self.ticket, **fields):
            return Verdict.COPY
        with tolerating_outage(message.name):
            ask(
                *map(waking.flagging, {self.line, message.name}),
                waking.holding_off(message.name, message.identity, self.waker.memory),
            )
            # After the mark, which is what tells the claim's keeper not to undo this.
            ask(Renew([(message.claim_name, message.queued_owner, self.claim_life)]))
        return Verdict.PARKED


def make_way(requests: Sequence[Request], waker: Waker, *, has_waited: bool = False) -> None:
    """For whatever became of a call, as it may have stood in another's way."""
    line, run = requests[0].names[0], requests[-1].names[0]
    with waking.leaving_failure_to_the_sweep(line):
        if has_waited or waking.is_flagged(*{line, run}):
            waker.wake(line)
            if line != run:  # Twins may come under different limits.
                for other in backlog.lines_of_twins(run) - {line}:
                    waker.wake(other)


def discard(key: str, ticket: str, waker: Waker) -> None:
    """A woken call has been revoked, or has failed before its start."""
    with waking.leaving_failure_to_the_sweep(key):
        if line := backlog.line_of(key):
            backlog.take(key, ticket, ticket, waker.memory)
            waker.wake(line)


@contextmanager
def _entered(request: Request) -> Iterator[Lease]:
    block = Block(BLOCKING, request)
    lease = finish(block.enter())
    try:
        yield lease
    except BaseException as error:
        finish(block.exit(error))
        raise
    finish(block.exit(None))


def _giving(grant: Grant) -> Any:
    async def source(io: IO, request: Request, name: str) -> Grant:
        return grant

    return source
