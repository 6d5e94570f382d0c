"""What each process has one of: a client of the store, a renewer, a waiting room, a watcher."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from django.core.signals import setting_changed
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from django_distlock._leases.client import Client
from django_distlock._leases.long_waits import LongWaits
from django_distlock._leases.renewal import Renewer
from django_distlock._leases.waiting import WaitingRoom
from django_distlock._leases.watching import Watcher
from django_distlock._stores import open_store
from django_distlock._stores.base import Store
from django_distlock._support.parallel_tests import worker_suffix
from django_distlock.conf import get_config

T = TypeVar("T")


class Process:
    def __init__(self, store: Store) -> None:
        self.client = Client(store)
        self.waiting_room = room = WaitingRoom(self.client)
        self.watcher: Watcher = Watcher(self.client, lambda: self.renewer.grants(), room.waiters)
        self.renewer = Renewer(store.session(), self.watcher.look_by)
        self.long_waits = LongWaits()
        self._parts: dict[type, Any] = {}

    def part(self, kind: type[T]) -> T:
        """This process's one ``kind()``, for the state of a higher layer. Made on first use."""
        part: T = self._parts.get(kind) or self._parts.setdefault(kind, kind())
        return part

    def close(self) -> None:
        """End the threads and connections. Any later use starts what it needs again."""
        if self.client.pid == os.getpid():
            self.renewer.stop()
            self.watcher.stop()
            self.waiting_room.stop()
            self.client.close()


# By process id, so that a forked child starts afresh even where no fork hook runs (uWSGI).
_processes: dict[int, Process] = {}
_substitutes: list[Process] = []


def this_process() -> Process:
    if _substitutes:
        return _substitutes[-1]
    pid = os.getpid()
    if process := _processes.get(pid):
        return process
    for ancestor in _processes.keys() - {pid}:  # A descendant could be given that id again.
        _processes.pop(ancestor, None)
    config = get_config()
    store = open_store(replace(config, prefix=config.prefix + worker_suffix()))
    return _processes.setdefault(pid, Process(store))


@contextmanager
def substitute(process: Process) -> Iterator[None]:
    _substitutes.append(process)
    try:
        yield
    finally:
        _substitutes.remove(process)
        process.close()


@receiver(setting_changed)
def _forget_process(*, setting: str, **kwargs: object) -> None:
    old = _processes.pop(os.getpid(), None) if setting in ("CACHES", "DISTLOCK") else None
    # Leases that are held stay with the old store, which goes on renewing them.
    if old and not old.waiting_room.waiters and not old.renewer.grants():
        old.close()


@receiver(post_migrate)
def _follow_test_database(**kwargs: object) -> None:
    """A test process may have taken a lock before it was given a database of its own."""
    if worker_suffix():
        _forget_process(setting="DISTLOCK")
