"""What serves a process's leases: a client of the store, a renewer, a waiting room, a watcher."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.core.signals import setting_changed
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from django_distlock._conf import get_config
from django_distlock._leases.client import Client
from django_distlock._leases.diagnostics.long_waits import LongWaits
from django_distlock._leases.diagnostics.tracing import begin_trace
from django_distlock._leases.diagnostics.watcher import Watcher
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.renewer import Renewer
from django_distlock._leases.waiting_room import WaitingRoom
from django_distlock._stores import open_store
from django_distlock._stores.base import Store, unwrap
from django_distlock._stores.operations import Operation
from django_distlock._support.clock import REAL_TIME, Clock
from django_distlock._support.parallel_tests import worker_suffix
from django_distlock._support.runtime import runtime


class Service:
    def __init__(self, store: Store, clock: Clock = REAL_TIME) -> None:
        self.client = client = Client(store, clock)
        self.waiting_room = room = WaitingRoom(client)
        self.watcher: Watcher = Watcher(client, lambda: self.renewer.grants(), room.waiters)
        self.renewer = Renewer(client, self.watcher.look_by)
        self.long_waits = LongWaits(clock)
        self.begin_trace = begin_trace

    def close(self) -> None:
        """End the threads and connections. Any later use starts what it needs again."""
        if not self.client.runtime.is_inherited:
            self.renewer.stop()
            self.watcher.stop()
            self.waiting_room.stop()
            self.client.close()


class _Services:
    def __init__(self) -> None:
        self.configured: dict[None, Service] = {}  # A dict for its atomic setdefault.
        self.substitutes: list[Service] = []


def current_service() -> Service:
    services = runtime().part(_Services)
    if services.substitutes:
        return services.substitutes[-1]
    if service := services.configured.get(None):
        return service
    config = get_config()
    store = open_store(replace(config, prefix=config.prefix + worker_suffix()))
    return services.configured.setdefault(None, Service(store))


def ask(*operations: Operation) -> list[Any]:
    """Their replies, in one round trip. Raises ``LockUnavailable``."""
    replies = finish(BLOCKING.execute(current_service().client, operations)) if operations else []
    return [unwrap(reply) for reply in replies]


@contextmanager
def substitute(service: Service) -> Iterator[None]:
    substitutes = runtime().part(_Services).substitutes
    substitutes.append(service)
    try:
        yield
    finally:
        substitutes.remove(service)
        service.close()


@receiver(setting_changed)
def _forget_service(*, setting: str, **kwargs: object) -> None:
    configured = runtime().part(_Services).configured
    old = configured.pop(None, None) if setting in ("CACHES", "DISTLOCK") else None
    # Leases that are held stay with the old store, which goes on renewing them.
    if old and not old.waiting_room.waiters and not old.renewer.grants():
        old.close()


@receiver(post_migrate)
def _follow_test_database(**kwargs: object) -> None:
    """A test process may have taken a lock before it was given a database of its own."""
    if worker_suffix():
        _forget_service(setting="DISTLOCK")
