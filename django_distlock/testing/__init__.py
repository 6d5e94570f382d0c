"""Unit-test code that takes locks, with no Redis server. Needs the ``testing`` extra."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

import fakeredis

from django_distlock.api import distlock
from django_distlock.exceptions import LockBusy, LockLost
from django_distlock.names import Target, name_of
from django_distlock.signals import lock_acquired
from django_distlock.store.base import Store, substitute_store
from django_distlock.store.io import BLOCKING, finish
from django_distlock.store.layout import Layout, Place
from django_distlock.store.scripts import RELEASE
from django_distlock.store.topology import Topology
from django_distlock.store.waiting import Waiter, WaitingRoom

__all__ = ["FakeLocks", "fake_locks"]

_PRETENDER = "a pretended holder"


@contextmanager
def fake_locks() -> Iterator["FakeLocks"]:
    """Run the real lock on an empty in-memory Redis, whatever ``CACHES`` says."""
    locks = FakeLocks()
    lock_acquired.connect(locks._record)
    try:
        with substitute_store(locks._store):
            yield locks
    finally:
        lock_acquired.disconnect(locks._record)


class FakeLocks:
    """What ``fake_locks()`` gives. ``names`` lists each name acquired so far, in order."""

    def __init__(self) -> None:
        pool = fakeredis.FakeRedis(server=fakeredis.FakeServer()).connection_pool
        self._store = Store(Topology(pool), Layout("distlock"))
        self._store.waiting_room = self._room = _ImpatientRoom(self._store)
        self.names: list[str] = []

    @contextmanager
    def held_by_other(self, *names: Target, shared: bool = False) -> Iterator[None]:
        """Someone else holds these. Callers get ``LockBusy`` at once, whatever their ``wait``."""
        lease = distlock(*names, shared=shared, wait=0, label=_PRETENDER).acquire()
        self._room.pretended.extend(lease.tokens)
        try:
            yield
        finally:
            for name in lease.tokens:
                self._room.pretended.remove(name)
            with suppress(LockLost):  # The code under test may have force-released it.
                lease.release()

    def lose(self, name: Target) -> None:
        """End the leases on a name now, as a long pause would."""
        text = name_of(name)
        grants = [grant for grant in self._store.renewer.grants() if grant.place.name == text]
        if not grants:
            raise AssertionError(f"{text!r} is not held, so it cannot be lost.")
        for grant in grants:
            grant.mark_lost()
            self._room.forget(grant.place, grant.owner)

    def assert_locked(self, *names: Target) -> None:
        """Each of these has been acquired at least once."""
        if missing := [name for name in map(name_of, names) if name not in self.names]:
            raise AssertionError(f"{missing} were never locked. These were: {self.names}.")

    def assert_not_locked(self, *names: Target) -> None:
        if found := [name for name in map(name_of, names) if name in self.names]:
            raise AssertionError(f"{found} were locked.")

    def _record(self, *, name: str, label: str, **kwargs: Any) -> None:
        if label != _PRETENDER:
            self.names.append(name)


class _ImpatientRoom(WaitingRoom):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.pretended: list[str] = []

    def keep_place(self, waiter: Waiter, lease_ends_in: float = inf) -> None:
        if waiter.place.name in self.pretended:
            owner = next(key for key, each in self.waiters.copy().items() if each is waiter)
            self.forget(waiter.place, owner)
            raise LockBusy(waiter.place.name, _PRETENDER)
        super().keep_place(waiter, lease_ends_in)

    def forget(self, place: Place, owner: bytes) -> None:
        finish(BLOCKING.execute(self._store, [self._store.call(RELEASE, place, owner)]))
