"""A worker's connections to the table of waiting calls, kept from one message to the next.

Celery closes Django's connections around each task, and to connect costs several times as much
as to park or wake a call. The sweeper closes these, so a worker with no backlog keeps none.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

# By process id and alias. A forked child must neither use nor collect its parent's.
_idle: dict[int, defaultdict[str, list[BaseDatabaseWrapper]]] = {}


def start_keeping() -> None:
    _idle.setdefault(os.getpid(), defaultdict(list))


def stop_keeping() -> None:
    close_idle()
    _idle.pop(os.getpid(), None)


@contextmanager
def standing_in(alias: str) -> Iterator[None]:
    """In the block, a kept connection takes the place of this thread's own."""
    own, kept = connections[alias], _idle.get(os.getpid())
    # SQLite opens quickly and may be in memory, and a pool's places belong to the tasks.
    if kept is None or own.vendor == "sqlite" or own.settings_dict["OPTIONS"].get("pool"):
        yield
        return
    try:
        connection = kept[alias].pop()
    except IndexError:
        connection = connections.create_connection(alias)
        connection.inc_thread_sharing()
    try:
        connections[alias] = connection
        yield
    except BaseException:
        _close(connection)
        close_idle()  # Whatever broke this one has probably broken them.
        raise
    finally:
        connections[alias] = own
    kept[alias].append(connection)


def close_idle() -> None:
    for idle in list(_idle.get(os.getpid(), {}).values()):
        with suppress(IndexError):
            while True:
                _close(idle.pop())


def _close(connection: BaseDatabaseWrapper) -> None:
    with suppress(Error):
        connection.close()
