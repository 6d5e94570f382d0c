"""The process's state for one Redis: its links, its background threads, and its ids."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Protocol, TypeVar

from django.core.signals import setting_changed
from django.dispatch import receiver

from django_distlock.conf import get_config
from django_distlock.store.courier import Courier
from django_distlock.store.layout import Layout, Place
from django_distlock.store.link import Link
from django_distlock.store.renewer import Renewer
from django_distlock.store.scripts import Call, Script, pack
from django_distlock.store.topology import Topology, find_topology
from django_distlock.store.waiting import WaitingRoom

_DIRECT_LINKS = 2
_LOCKS_PER_CALL = 200  # Redis serves nobody else during a script.


class Placed(Protocol):
    @property
    def place(self) -> Place: ...


T = TypeVar("T", bound=Placed)


class Store:
    def __init__(self, topology: Topology, layout: Layout, replicas: int = 0) -> None:
        self.topology = topology
        self.layout = layout
        self.replicas = replicas
        self.pid = os.getpid()
        self.process_id = secrets.token_urlsafe(12)
        self._owner_format = self.process_id.encode() + b".%d"
        self._serials = count()
        self.place = lru_cache(maxsize=256)(layout.place)
        self.idle_links = [self.new_link() for _ in range(_DIRECT_LINKS)]
        self.courier = Courier(self.new_link())
        self.renewer = Renewer(self)
        self.waiting_room = WaitingRoom(self)

    def new_link(self) -> Link:
        return Link(self.topology, self.replicas)

    def new_owner(self) -> bytes:
        """An id for one acquisition, which is what makes a repeated script harmless."""
        return self._owner_format % next(self._serials)

    def call(self, script: Script, place: Place, *arguments: bytes) -> Call:
        """A call about one lock. Its name is the first argument."""
        packed = b"$1\r\n5\r\n%b%b%b" % (
            self.layout.packed_bucket_keys[place.bucket],
            place.packed_keys,
            pack(place.raw_name, *arguments),
        )
        return Call(script, place.bucket, 7 + len(arguments), packed)

    def call_many(
        self,
        script: Script,
        bucket: int,
        places: Sequence[Place],
        arguments: Sequence[bytes],
        more_keys: Sequence[bytes] = (),
    ) -> Call:
        """A call about any number of locks in one bucket."""
        key_count = 2 + 3 * len(places) + len(more_keys)
        parts = [pack(b"%d" % key_count), self.layout.packed_bucket_keys[bucket]]
        parts += [place.packed_keys for place in places]
        parts.append(pack(*more_keys, *arguments))
        return Call(script, bucket, 1 + key_count + len(arguments), b"".join(parts))

    def batch(
        self, script: Script, items: Iterable[T], arguments: Callable[[T], Iterable[bytes]]
    ) -> tuple[list[list[T]], list[Call]]:
        """Split items into few calls. Each item's arguments follow its name."""
        by_bucket = defaultdict(list)
        for item in items:
            by_bucket[item.place.bucket].append(item)
        batches = [
            group[start : start + _LOCKS_PER_CALL]
            for group in by_bucket.values()
            for start in range(0, len(group), _LOCKS_PER_CALL)
        ]
        return batches, [
            self.call_many(
                script,
                batch[0].place.bucket,
                [item.place for item in batch],
                [part for item in batch for part in (item.place.raw_name, *arguments(item))],
            )
            for batch in batches
        ]

    def close(self) -> None:
        """End the threads and connections. Any later use starts what it needs again."""
        if self.pid == os.getpid():
            for daemon in (self.renewer, self.waiting_room, self.courier):
                daemon.stop()
            for link in self.idle_links.copy():
                link.close()
            self.topology.close()


# By process id, so that a forked child starts afresh even where no fork hook runs (uWSGI).
_stores: dict[int, Store] = {}
_substitutes: list[Store] = []


def get_store() -> Store:
    if _substitutes:
        return _substitutes[-1]
    pid = os.getpid()
    if store := _stores.get(pid):
        return store
    for ancestor in _stores.keys() - {pid}:  # A descendant could be given that id again.
        _stores.pop(ancestor, None)
    config = get_config()
    layout = Layout(config.prefix)
    store = Store(find_topology(config.cache, layout), layout, config.replicas)
    return _stores.setdefault(pid, store)


@contextmanager
def substitute_store(store: Store) -> Iterator[None]:
    _substitutes.append(store)
    try:
        yield
    finally:
        _substitutes.remove(store)
        store.close()


@receiver(setting_changed)
def _forget_store(*, setting: str, **kwargs: object) -> None:
    store = _stores.pop(os.getpid(), None) if setting in ("CACHES", "DISTLOCK") else None
    # Leases that are held stay with the old store, which goes on renewing them.
    if store and not store.waiting_room.waiters and not store.renewer.grants():
        store.close()
