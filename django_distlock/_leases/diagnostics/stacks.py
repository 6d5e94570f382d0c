"""Where this process's holders are in their code, as seen from another thread."""

import sys
from asyncio import Task
from collections.abc import Iterator
from types import FrameType
from typing import Any

# Before Python 3.12, that of functools holds a mutex, which a forked child could inherit held.
from django.utils.functional import cached_property

from django_distlock._leases.grant import Grant
from django_distlock._stores.records import Frame

_MOST_FRAMES = 40
_LONGEST_FILE, _LONGEST_FUNCTION = 120, 60
_PLUMBING = tuple(f"django_distlock.{package}." for package in ("_lock", "_leases", "_support"))


class Stacks:
    """One look at every thread. Drop it soon, since frames keep their variables alive."""

    def of(self, grant: Grant) -> list[Frame]:
        """The innermost frames of the thread or task that took the lease, outermost first."""
        shown = [
            Frame(
                frame.f_code.co_filename.rpartition("site-packages/")[2][-_LONGEST_FILE:],
                frame.f_lineno or 0,
                frame.f_code.co_qualname[-_LONGEST_FUNCTION:],
            )
            for frame in self._frames(grant)[-2 * _MOST_FRAMES :]
            if not str(frame.f_globals.get("__name__")).startswith(_PLUMBING)
        ]
        return shown[-_MOST_FRAMES:]

    def thread_awaited_by(self, task: Task[Any]) -> int | None:
        """The thread of the sync_to_async call that it awaits now, not of one that it cancelled."""
        return self._bridge(task)[0]

    def _frames(self, grant: Grant) -> list[FrameType]:
        actor = grant.terms.actor()
        if not isinstance(actor, Task):
            return self._of_thread(grant) if actor and actor.is_alive() else []
        if getattr(actor.get_coro(), "cr_running", False):  # It is blocking its event loop.
            return self._of_thread(grant)
        return [*_awaiting(actor), *self._bridge(actor)[1]]

    def _of_thread(self, grant: Grant) -> list[FrameType]:
        if grant.thread in self._threads:
            return self._threads[grant.thread]
        greenlet = grant.greenlet and grant.greenlet()
        return _leading_to(getattr(greenlet, "gr_frame", None))

    def _bridge(self, task: Task[Any]) -> tuple[int | None, list[FrameType]]:
        """Both ends of a sync_to_async call have the same ``task_context`` list."""
        for frame in _awaiting(task):
            if call := self._calls.get(id(_call_of(frame, "SyncToAsync.__call__"))):
                return call
        return None, []

    @cached_property
    def _threads(self) -> dict[int, list[FrameType]]:
        return {
            thread: _leading_to(frame)
            for thread, frame in sys._current_frames().items()
            if frame.f_globals is not globals()  # This thread's would refer back to this object.
        }

    @cached_property
    def _calls(self) -> dict[int, tuple[int, list[FrameType]]]:
        return {
            id(call): (thread, frames[depth + 1 :])
            for thread, frames in self._threads.items()
            for depth, frame in enumerate(frames)
            if (call := _call_of(frame, "SyncToAsync.thread_handler")) is not None
        }


def _call_of(frame: FrameType, function: str) -> object:
    return frame.f_locals.get("task_context") if frame.f_code.co_qualname == function else None


def _leading_to(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _awaiting(task: Task[Any]) -> Iterator[FrameType]:
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
