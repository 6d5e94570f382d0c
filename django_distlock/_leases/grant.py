import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple, Protocol
from weakref import ref

from django_distlock._leases.actors import Actor
from django_distlock._leases.client import Client
from django_distlock._stores.operations import Release, Transfer
from django_distlock._stores.records import Description
from django_distlock.signals import logger

# The leases that a wait holds up, each with the thread that it is lent to, if any.
Loans = Iterator[tuple["Grant", threading.Thread | None]]


class Trace(Protocol):
    """What instrumentation is told of one wait, and of the hold that follows."""

    def hold(self, token: int) -> None: ...

    def fail(self, error: BaseException) -> None: ...

    def end(self, outcome: str) -> None: ...


class Successor(NamedTuple):
    """An owner that nobody renews, to whom a lease passes in place of being released."""

    owner: str
    lease: float
    description: Description


@dataclass(slots=True)
class Terms:
    """What a caller asks for, and who it is."""

    limit: int  # 0 is no limit.
    ttl: float
    first_lease: float
    renew: bool
    max_hold: float | None
    label: str
    description: Description
    actor: ref[Actor]
    blocking: bool
    loans_of: Callable[[ref[Actor]], Loans | None]  # None for an actor that holds nothing.
    fallback: Successor | None = None  # Gets the lease unless the work succeeds.


def ending(name: str, owner: str, successor: Successor | None) -> Release | Transfer:
    return Transfer(name, owner, *successor) if successor else Release(name, owner)


def deadline_of(start: float, lease: float) -> float:
    """A little before the store ends the lease: it counts whole milliseconds, and clocks drift."""
    return start + lease * 0.999 - 0.002


class Grant:
    """One lease on one name. Its times are on its client's clock."""

    def __init__(
        self, client: Client, name: str, owner: str, terms: Terms, token: int, started: float
    ) -> None:
        self.client = client
        self.name = name
        self.owner = owner
        self.terms = terms
        self.token = token
        self.started = started
        self.deadline = deadline_of(started, terms.first_lease)
        self.final_deadline = inf if terms.max_hold is None else started + terms.max_hold
        self.renew_at = started + terms.ttl / 3 if terms.renew else inf
        self.successor = terms.fallback
        self.thread = threading.get_ident()
        self.greenlet = ref(gevent.getcurrent()) if (gevent := sys.modules.get("gevent")) else None
        self.trace: Trace | None = None
        self.on_loss: Callable[[], None] | None = None
        self._lost = False
        self._loss_report = threading.Lock()
        self._registry: dict[str, ref[Grant]] = {}
        self.ended = False

    @property
    def lost(self) -> bool:
        """Once true it stays true, whatever a late renewal says."""
        if not (self._lost or self.ended) and self.client.clock.now() >= self.deadline:
            self._lost = True
        return self._lost

    @property
    def inherited(self) -> bool:
        """True in a forked child, where the lease is still the parent's."""
        return self.client.runtime.is_inherited

    def mark_lost(self) -> None:
        self._lost = True
        if self.on_loss:
            self.on_loss()

    def join(self, registry: dict[str, "ref[Grant]"]) -> None:
        """Weakly, so that a lease which its holder dropped, say on an interrupt, runs out."""
        self._registry = registry
        registry[self.owner] = ref(self)

    def end(self) -> bool:
        """Stop renewing. False if it has ended before, or is not this process's to end."""
        if self.inherited or self._registry.pop(self.owner, None) is None:
            return False
        self._lost = self.lost
        self.ended = True
        return True

    def claim_loss_report(self) -> bool:
        """True for one caller: the holder and the renewer may both notice a loss."""
        return self._loss_report.acquire(blocking=False)

    def details(self) -> dict[str, Any]:
        """The arguments that every signal about it has."""
        label, kind = self.terms.label, self.terms.description.kind
        return {"name": self.name, "label": label, "kind": kind, "token": self.token}

    def details_at_end(self) -> dict[str, Any]:
        return self.details() | {"held": self.client.clock.now() - self.started}

    def __del__(self) -> None:
        if getattr(self, "ended", True):  # Unset if an interrupt cut the constructor short.
            return
        if self.end() and self.terms.renew and not self._lost:
            message = f"The lease on {self.name!r} was never released, and will now expire."
            logger.warning("%s", message)
            warnings.warn(message, ResourceWarning, stacklevel=1)
