"""How the guard finds an async block's holds from the threads and tasks that work for it."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from weakref import ref

from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock._leases.actors import Actor, running_loop
from django_distlock._lock.holds import (
    Hold,
)
from django_distlock._support.clock import next_moment
from django_distlock.exceptions import LockLost


class AsyncCover:
    """An async block, as its child tasks and its sync_to_async calls see it."""

    def __init__(self, actor: ref[Actor], holds: Sequence[Hold]) -> None:
        self._actor = actor
        self._holds = {hold.grant.name: ref(hold) for hold in holds}
        self.holdings = holds[0].holdings if holds else None
        self.began = next_moment()
        # The transactions around it, as under async_to_sync, in which it has run a statement.
        self.enclosing: set[BaseDatabaseWrapper] = set()
        self._is_open = True
        self._task_has_finished = False
        if isinstance(task := actor(), asyncio.Task):
            task.add_done_callback(self._note_finish)
        covers.set((*open_covers(), self))

    def _note_finish(self, task: object) -> None:
        self._task_has_finished = True

    def is_stranded(self) -> bool:
        """Whether its task was dropped unfinished, or its loop is gone, so that it cannot await."""
        if isinstance(task := self._actor(), asyncio.Task):
            return task.get_loop().is_closed()
        return task is None and not (self._task_has_finished and running_loop())

    def close(self) -> None:
        self._is_open = False
        if isinstance(task := self._actor(), asyncio.Task):
            task.remove_done_callback(self._note_finish)
        covers.set(open_covers())

    def holds(self) -> list[Hold]:
        return [hold for weak in self._holds.values() if (hold := weak())]

    def check_not_orphaned(self, caller: Actor) -> None:
        """A cancelled sync_to_async call runs on after its block has freed the lock."""
        abandoned = caller is self._actor() or (isinstance(caller, asyncio.Task) and caller.done())
        if abandoned and not self._is_open:
            for name, weak in self._holds.items():
                if not (hold := weak()) or hold.grant.ended:
                    raise LockLost(name)


covers: ContextVar[tuple[AsyncCover, ...]] = ContextVar("distlock_covers", default=())


def open_covers() -> tuple[AsyncCover, ...]:
    return tuple(cover for cover in covers.get() if cover._is_open)
