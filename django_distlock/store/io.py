"""The two ways to wait: by blocking a thread, or on an event loop.

Lock logic is written once, as coroutines over an ``IO``. Those of ``BLOCKING`` never suspend,
so ``finish`` runs them to the end with no event loop.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from asgiref.sync import sync_to_async

from django_distlock.exceptions import LockUnavailable
from django_distlock.store.base import Store
from django_distlock.store.link import Replies
from django_distlock.store.scripts import Call

T = TypeVar("T")


class Mailbox(Protocol):
    def put(self, message: Any, /) -> None:
        """From any thread."""

    async def take(self, timeout: float | None) -> Any:
        """The next message, or None when time is up."""


class IO:
    blocking: bool

    def mailbox(self) -> Mailbox:
        raise NotImplementedError

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        """Call code that may block."""
        raise NotImplementedError

    async def execute(
        self, store: Store, calls: Sequence[Call], timeout: float | None = None
    ) -> Replies:
        return await self.dispatch(store, calls, timeout)

    async def dispatch(self, store: Store, calls: Sequence[Call], timeout: float | None) -> Replies:
        """Go through the courier, which sees the calls through even if the caller stops waiting."""
        mailbox = self.mailbox()
        store.courier.submit(calls, mailbox.put)
        # The courier may have a batch to finish first, and tries each batch twice.
        replies: Replies | None = await mailbox.take(timeout or 5 * store.topology.timeout)
        return replies or [LockUnavailable("Redis did not answer in time.")] * len(calls)


class _ThreadMailbox:
    __slots__ = ("_queue", "put")

    def __init__(self) -> None:
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self.put = self._queue.put

    async def take(self, timeout: float | None) -> Any:
        try:
            return self._queue.get(timeout=timeout)
        except Empty:
            return None


class _Blocking(IO):
    blocking = True

    def mailbox(self) -> Mailbox:
        return _ThreadMailbox()

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        return function()

    async def execute(
        self, store: Store, calls: Sequence[Call], timeout: float | None = None
    ) -> Replies:
        try:
            link = store.idle_links.pop()
        except IndexError:
            return await self.dispatch(store, calls, timeout)
        try:
            return link.run(calls, timeout)
        finally:
            store.idle_links.append(link)


class _TaskMailbox:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    def put(self, message: Any, /) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is left to tell.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, message)

    async def take(self, timeout: float | None) -> Any:
        if timeout is None:
            return await self._queue.get()
        alarm = self._loop.call_later(timeout, self._queue.put_nowait, None)
        try:
            return await self._queue.get()
        finally:
            alarm.cancel()


class _Asyncio(IO):
    blocking = False

    def mailbox(self) -> Mailbox:
        return _TaskMailbox()

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        return await sync_to_async(function, thread_sensitive=uses_orm)()


BLOCKING = _Blocking()
ASYNCIO = _Asyncio()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("A coroutine over BLOCKING was suspended.")
