"""A worker's connections to the table of waiting calls, kept from one message to the next.

Celery closes Django's connections around each task, and to connect costs several times as much
as to park or wake a call. The sweep closes these, so a worker with no backlog keeps none.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

# Keeps a forked child from collecting its parent's, which some drivers would close for both.
_open: set[BaseDatabaseWrapper] = set()


class KeptConnections:
    is_on = False  # Only in a process that sweeps.

    def __init__(self) -> None:
        self._idle: defaultdict[str, list[BaseDatabaseWrapper]] = defaultdict(list)

    @contextmanager
    def standing_in(self, alias: str) -> Iterator[None]:
        """In the block, a kept connection takes the place of this thread's own."""
        own = connections[alias]
        # SQLite opens quickly and may be in memory, and a pool's places belong to the tasks.
        if not self.is_on or own.vendor == "sqlite" or own.settings_dict["OPTIONS"].get("pool"):
            yield
            return
        try:
            connection = self._idle[alias].pop()
        except IndexError:
            connection = connections.create_connection(alias)
            connection.inc_thread_sharing()
            _open.add(connection)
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

    def close_idle(self) -> None:
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    _close(idle.pop())


def _close(connection: BaseDatabaseWrapper) -> None:
    with suppress(Error):
        connection.close()
    _open.discard(connection)
