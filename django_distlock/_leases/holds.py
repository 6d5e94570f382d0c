"""Which actor holds what, for re-entry and for guarding its commits."""

import os
import threading
from math import inf
from weakref import ref

from django_distlock._leases.actors import Actor
from django_distlock._leases.grant import Grant

TRUSTED_FOR = 0.1  # How long writes in autocommit go by one answer of the store.


class Holdings:
    """One actor's holds, and how many commits and rollbacks there have been under them."""

    __slots__ = ("commits", "key", "rollbacks", "slots", "trusted_until")

    def __init__(self, key: tuple[int, ref[Actor]]) -> None:
        self.key = key
        self.commits = self.rollbacks = 0
        self.slots: dict[str, ref[Hold]] = {}
        self.trusted_until = inf  # Until then, none of the leases needs a look.

    def doubt(self) -> None:
        self.trusted_until = -inf

    def holds(self) -> list["Hold"]:
        return [hold for weak in list(self.slots.values()) if (hold := _alive(weak()))]


# By process id and actor. Actors and holds are referred to weakly, so that when a task is
# abandoned, or an interrupt cuts a block short, the lease is collected and expires.
held: dict[tuple[int, ref[Actor]], Holdings] = {}


class Hold:
    """An actor's grant. It lasts while a block is open on it or a transaction keeps it."""

    __slots__ = (
        "__weakref__",
        "_commits_before",
        "_slot",
        "fenced_on",
        "grant",
        "holdings",
        "lent_to",
        "users",
    )

    def __init__(self, grant: Grant) -> None:
        self.grant = grant
        # By database: the moment at which the outermost open atomic=True block began.
        self.fenced_on: dict[str, int] = {}
        # The thread in which a task has a block open through sync_to_async.
        self.lent_to: threading.Thread | None = None
        key = (grant.client.pid, grant.terms.actor)
        self.holdings = holdings = held.get(key) or Holdings(key)
        self._commits_before = holdings.commits
        answered = grant.started + TRUSTED_FOR
        holdings.trusted_until = min(holdings.trusted_until, answered, grant.deadline)
        grant.on_loss = holdings.doubt
        # A resumed reader may join one that this actor has, and must not displace it.
        taken = holdings.slots.get(grant.name)
        self._slot = grant.owner if taken and _alive(taken()) else grant.name
        self.users = 1
        holdings.slots[self._slot] = ref(self)
        held[key] = holdings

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
        if not holdings.slots and held.get(holdings.key) is holdings:
            held.pop(holdings.key, None)

    def __del__(self) -> None:
        if getattr(self, "users", 0):  # Unset if an interrupt cut the constructor short.
            self._unlist()


def holdings_of(actor: Actor) -> Holdings | None:
    return held.get((os.getpid(), ref(actor)))


def find_hold(actor: Actor, name: str) -> Hold | None:
    """The hold that a block here would re-enter."""
    holdings = holdings_of(actor)
    hold = _alive(weak()) if holdings and (weak := holdings.slots.get(name)) else None
    # A sync_to_async call runs on when it is cancelled, and its task must not join it.
    return hold if hold and hold.lent_to in (None, threading.current_thread()) else None


def _alive(hold: Hold | None) -> Hold | None:
    return hold if hold and hold.users and not hold.grant.ended else None
