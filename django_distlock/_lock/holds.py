"""Which actor holds what, for re-entry and for guarding its commits."""

import threading
from collections.abc import Iterator
from contextvars import ContextVar
from math import inf
from weakref import ref

from django_distlock._leases.actors import Actor, current_actor
from django_distlock._leases.grant import Grant, Loans
from django_distlock._lock.scopes import final_names
from django_distlock._support.clock import Clock
from django_distlock._support.runtime import runtime

TRUSTED_FOR = 0.1  # How long writes in autocommit go by one answer of the store.


class Holdings:
    """One actor's holds, and how many commits and rollbacks there have been under them."""

    def __init__(self, actor: ref[Actor], clock: Clock, registry: "Held") -> None:
        self.clock = clock
        self.actor = actor
        self.registry = registry
        self.commits = self.rollbacks = 0
        self.slots: dict[str, ref[Hold]] = {}
        # Its open atomic=True blocks, outermost first: each one's using=, and when it began.
        self.fences: list[tuple[str | None, int]] = []
        self.trusted_until = inf  # Until then, none of the leases needs a look.

    def doubt(self) -> None:
        self.trusted_until = -inf

    def holds(self) -> Iterator["Hold"]:
        return (hold for weak in list(self.slots.values()) if (hold := _alive(weak())))


# Those of blocking callers, for the tasks that they start, as by asyncio.run() or async_to_sync.
_enclosing: ContextVar[tuple[ref[Holdings], ...]] = ContextVar("distlock_enclosing", default=())


def enclosing_holdings() -> list[Holdings]:
    return [each for weak in _enclosing.get() if (each := weak()) and each.slots]


class Held(dict[ref[Actor], Holdings]):
    """A process's holdings. Actors and holds are referred to weakly, so that when a task is
    abandoned, or an interrupt cuts a block short, the lease is collected and expires.
    """


class Hold:
    """An actor's grant. It lasts while a block is open on it or a transaction keeps it."""

    def __init__(self, grant: Grant) -> None:
        self.grant = grant
        # By database: the moment at which the outermost open atomic=True block began.
        self.fenced_on: dict[str, int] = {}
        # The thread in which a task has a block open through sync_to_async.
        self.lent_to: threading.Thread | None = None
        actor, held = grant.terms.actor, grant.client.runtime.part(Held)
        self.holdings = holdings = held.get(actor) or Holdings(actor, grant.client.clock, held)
        self._commits_before = holdings.commits
        answered = grant.started + TRUSTED_FOR
        holdings.trusted_until = min(holdings.trusted_until, answered, grant.deadline)
        grant.on_loss = holdings.doubt
        # A resumed reader may join one that this actor has, and must not displace it.
        taken = holdings.slots.get(grant.name)
        self._slot = grant.owner if taken and _alive(taken()) else grant.name
        self.users = 1
        holdings.slots[self._slot] = ref(self)
        held[actor] = holdings
        if grant.terms.blocking:
            others = [ref(each) for each in enclosing_holdings() if each is not holdings]
            _enclosing.set((*others, ref(holdings)))

    @property
    def has_commits(self) -> bool:
        return self.holdings.commits != self._commits_before

    def drop(self) -> bool:
        """Count one user out. True if that was the last, and the grant is to be released."""
        self.users -= 1
        if self.users:
            return False
        self._unlist()
        return True

    def _unlist(self) -> None:
        holdings = self.holdings
        if (listed := holdings.slots.get(self._slot)) and listed() in (self, None):
            holdings.slots.pop(self._slot, None)
        if not holdings.slots and holdings.registry.get(holdings.actor) is holdings:
            holdings.registry.pop(holdings.actor, None)

    def __del__(self) -> None:
        if getattr(self, "users", 0):  # Unset if an interrupt cut the constructor short.
            self._unlist()


def anyone_holds() -> bool:
    return bool(runtime().part(Held))


def holdings_of(actor: Actor | None) -> Holdings | None:
    return runtime().part(Held).get(ref(actor)) if actor else None


def loans_of(actor: ref[Actor]) -> Loans | None:
    holdings = holdings_of(actor())
    return ((hold.grant, hold.lent_to) for hold in holdings.holds()) if holdings else None


def find_hold(name: str) -> Hold | None:
    """The hold that a block here would re-enter."""
    holdings = holdings_of(current_actor())
    hold = _alive(weak()) if holdings and (weak := holdings.slots.get(name)) else None
    # A sync_to_async call runs on when it is cancelled, and its task must not join it.
    return hold if hold and hold.lent_to in (None, threading.current_thread()) else None


def is_held_here(name: str) -> bool:
    """Whether this thread or asyncio task is inside a block on that final name."""
    return bool(find_hold(name))


def fenced_since(name: str, using: str) -> int | None:
    """The moment at which this actor's outermost ``atomic=True`` block on a row began."""
    for scoped in (None, True):
        if (hold := find_hold(*final_names([name], scoped))) and using in hold.fenced_on:
            return hold.fenced_on[using]
    return None


def _alive(hold: Hold | None) -> Hold | None:
    return hold if hold and hold.users and not hold.grant.ended else None
