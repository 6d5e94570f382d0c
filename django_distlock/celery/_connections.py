"""Connections of our own to the table of waiting calls, kept for a few seconds.

Celery closes Django's connections around each task, and to connect costs several times as much
as to park or wake a call. A sender needs one to stay out of its caller's transaction.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock._support.clock import monotonic
from django_distlock._support.threads import Timer

_KEPT_FOR = 5.0

# Keeps a forked child from collecting its parent's, which some drivers would close for both.
_open: set[BaseDatabaseWrapper] = set()


def is_in_transaction(connection: BaseDatabaseWrapper) -> bool:
    return connection.in_atomic_block or bool(connection.connection and not connection.autocommit)


class KeptConnections(Timer):
    is_on = False  # Only in a worker.

    def __init__(self) -> None:
        super().__init__()
        self._idle: defaultdict[str, list[BaseDatabaseWrapper]] = defaultdict(list)

    @contextmanager
    def standing_in(self, alias: str) -> Iterator[None]:
        """In the block, a kept connection takes the place of this thread's own, if that helps."""
        own = connections[alias]
        is_needed = self.is_on or is_in_transaction(own) or not own.settings_dict["AUTOCOMMIT"]
        # SQLite opens quickly, may be in memory, and has room for one writer.
        if own.vendor == "sqlite" or not is_needed or own in _open:
            yield
            return
        try:
            connection = self._idle[alias].pop()
        except IndexError:
            connection = _connect(alias)
        try:
            connections[alias] = connection
            yield
        except BaseException:
            _close(connection)
            self.close_idle()  # Whatever broke this one has probably broken them.
            raise
        finally:
            connections[alias] = own
        self._idle[alias].append(connection)
        self.wake_by(monotonic() + _KEPT_FOR)

    def tick(self) -> float:
        self.close_idle()
        return inf

    def close_idle(self) -> None:
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    _close(idle.pop())


def _connect(alias: str) -> BaseDatabaseWrapper:
    connection = connections.create_connection(alias)
    options = dict(connection.settings_dict["OPTIONS"])
    # A pool's places belong to the caller, and an idle worker must not fill one.
    pool = options.get("pool")
    if pool and not (isinstance(pool, dict) and "connection_class" in pool):
        del options["pool"]
    connection.settings_dict = connection.settings_dict | {"OPTIONS": options, "AUTOCOMMIT": True}
    connection.inc_thread_sharing()
    _open.add(connection)
    return connection


def _close(connection: BaseDatabaseWrapper) -> None:
    with suppress(Error):
        connection.close()
    _open.discard(connection)
