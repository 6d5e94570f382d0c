"""Which thread or task holds what, for re-entry and for guarding its commits."""

import asyncio
import os
import threading
from typing import Any
from weakref import ref

from asgiref.sync import get_current_task

from django_distlock.store.grant import Grant

# The object itself, since thread ids are reused and a context variable leaks to child tasks.
Owner = threading.Thread | asyncio.Task[Any]


def current_owner() -> Owner:
    return get_current_task() or threading.current_thread()


class Hold:
    """An owner's grant. It lasts while a block is open on it or a transaction keeps it."""

    __slots__ = (
        "__weakref__",
        "_key",
        "_slot",
        "commits",
        "fenced_on",
        "grant",
        "lent_to",
        "rollbacks",
        "users",
    )

    def __init__(self, owner: Owner, grant: Grant) -> None:
        self.grant = grant
        self.users = 0
        self.commits = 0
        self.rollbacks = 0
        self.fenced_on: tuple[str, ...] = ()
        # The thread in which a task has a block open through sync_to_async.
        self.lent_to: threading.Thread | None = None
        self._key = (grant.store.pid, owner)
        mine, name = held.setdefault(self._key, {}), grant.place.name
        # A resumed reader may join one that this owner has, and must not displace it.
        self._slot = grant.owner if name in mine and _alive(mine[name]()) else name
        mine[self._slot] = ref(self)

    def drop(self) -> bool:
        """Count one user out. True if that was the last, and the grant is to be released."""
        self.users -= 1
        if self.users:
            return False
        mine = held.get(self._key, {})
        if self._slot in mine and mine[self._slot]() is self:
            del mine[self._slot]
            if not mine:
                del held[self._key]
        return True


# Weak, so that a hold whose block was cut short by an interrupt is collected, and expires.
held: dict[tuple[int, Owner], dict[str | bytes, ref[Hold]]] = {}


def find_hold(owner: Owner, name: str) -> Hold | None:
    """The hold that a block here would re-enter."""
    mine = held.get((os.getpid(), owner))
    hold = _alive(mine[name]()) if mine and name in mine else None
    # A sync_to_async call runs on when it is cancelled, and its task must not join it.
    return hold if hold and hold.lent_to in (None, threading.current_thread()) else None


def holds_of(owner: Owner) -> list[Hold]:
    mine = held.get((os.getpid(), owner), {})
    return [hold for weak in list(mine.values()) if (hold := _alive(weak()))]


def borrowing_thread(owner: Owner) -> threading.Thread | None:
    """This thread, if it is running a sync_to_async call for the owner."""
    if isinstance(owner, asyncio.Task):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return threading.current_thread()
    return None


def _alive(hold: Hold | None) -> Hold | None:
    return hold if hold and hold.users and not hold.grant.ended else None
