"""The real lock on a store in memory, whose steps, waits and time are in a scheduler's hands."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from django_distlock._leases.grant import Grant
from django_distlock._leases.service import Service, ask, substitute
from django_distlock._stores import open_memory_store
from django_distlock._stores import operations as op
from django_distlock._stores.base import Replies, Session
from django_distlock._support.clock import Clock
from django_distlock._support.threads import STOP, Inbox
from django_distlock.signals import logger

# These only keep leases and places alive, or ask after one's own.
_UPKEEP = (op.CheckIn, op.Confirm, op.RaiseToken, op.Renew, op.Report)
_VERBS = {op.Release: "frees", op.Transfer: "passes on", op.Evict: "force-releases"}
_LOOKS = (op.IsHeld, op.ListHolders, op.ListNames, op.ListWaiters)
_LONGEST_WAIT = 3600.0


class Scheduled(Protocol):
    """A thread that goes on only when it is told to."""

    thread: threading.Thread

    def take_turn(self, is_ready: Callable[[], bool] = ...) -> None: ...

    def tell(self, action: str, name: str = "") -> None: ...


class SteppedLocks(Clock):
    """Time stands still until ``pass_time``, which does the background threads' work itself."""

    def __init__(self, here: Callable[[], Scheduled | None], refuse: Callable[[], None]) -> None:
        self.now = lambda: self._time
        self._time = 1000.0
        self._here, self._refuse = here, refuse
        self._scheduler = threading.current_thread()
        self._asked: dict[Scheduled, Any] = {}  # The last request of each that was refused.
        self._waits: dict[Scheduled, float] = {}
        store: Any = open_memory_store(self)
        new_session = store.session
        store.session = lambda: _Session(new_session(), self._run)
        self._service = Service(store, self)

    @contextmanager
    def in_use(self, callers: int) -> Iterator[None]:
        client = self._service.client  # With a session each, none goes through the dispatcher.
        client.idle_sessions += [client.store.session() for _ in range(callers)]
        logger.addFilter(_is_no_event)
        try:
            with substitute(self._service):
                yield
        finally:
            logger.removeFilter(_is_no_event)

    def held_by(self, caller: Scheduled) -> list[Grant]:
        grants = self._service.renewer.grants()
        return [each for each in grants if each.terms.actor() is caller.thread and not each.lost]

    def end_leases(self, caller: Scheduled) -> None:
        for grant in self.held_by(caller):
            grant.mark_lost()
            ask(op.Release(grant.name, grant.owner))
            caller.tell("is paused until it loses the lock", grant.name)

    def pass_time(self, callers: Sequence[Scheduled], until: Callable[[], object]) -> bool:
        """As for a cool-down or a rate. False if these callers only wait for each other."""
        held = {grant.name for caller in callers for grant in self.held_by(caller)}
        if all(each in self._asked and self._asked[each].name in held for each in self._waits):
            return False
        service, end = self._service, self._time + _LONGEST_WAIT
        timers = service.renewer, service.waiting_room
        while self._time < end:
            due = min(*(timer.tick() for timer in timers), *self._waits.values())
            if until():
                return True
            self._time = max(self._time + 0.001, min(due, end))
        return False

    def receive(self, inbox: Inbox, until: float) -> Any:
        if threading.current_thread() is self._scheduler:  # A check waits for what was left held.
            self._time = min(until, self._time + _LONGEST_WAIT)
            return None
        if not (caller := self._here()):
            return next(message for message in iter(inbox.get, None) if message is STOP)
        self._waits[caller] = until
        try:
            caller.take_turn(lambda: not inbox.empty() or self._time >= until)
        finally:
            del self._waits[caller]
        if caller not in self._asked:
            caller.tell("sleeps")
        return None if inbox.empty() else inbox.get()

    def _run(self, session: Session, operations: Sequence[Any]) -> Replies:
        caller, first = self._here(), operations[0] if operations else None
        if first is None or isinstance(first, _UPKEEP):
            return session.run(operations)
        if not caller:  # The dispatcher gives up a failed request's lease for its caller.
            is_ending = isinstance(first, (op.Release, op.Transfer))
            if not (is_ending or threading.current_thread() is self._scheduler):
                self._refuse()
            return session.run(operations)
        refused = self._asked.pop(caller, None)
        if not refused:  # Asking again is part of the turn that ended its wait.
            caller.take_turn()
        replies = session.run(operations)
        for operation, reply in zip(operations, replies, strict=True):
            if getattr(reply, "has_queued", False):
                self._asked[caller] = operation
            for name in getattr(operation, "names", None) or [getattr(operation, "name", "")]:
                caller.tell(f"{_verb(operation, reply)} the lock", name)
        return replies


class _Session:
    def __init__(self, session: Session, run: Callable[[Session, Sequence[Any]], Replies]) -> None:
        self.run = lambda operations, *options: run(session, operations)
        self.close = session.close


def _is_no_event(record: object) -> bool:
    """Hundreds of orders would each warn of a loss or a wait that was staged."""
    return not hasattr(record, "lock")


def _verb(operation: op.Operation, reply: Any) -> str:
    if isinstance(reply, (op.Busy, op.NoRoom)):
        return "waits for" if reply.has_queued else "is refused"
    if isinstance(operation, _LOOKS):
        return "looks at"
    return _VERBS.get(type(operation), "takes" if isinstance(reply, int) else "asks for")
