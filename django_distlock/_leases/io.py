"""The two ways to wait: by blocking a thread, or on an event loop.

Lock logic is written once, as coroutines over an ``IO``. Those of ``BLOCKING`` never suspend,
so ``finish`` runs them to the end with no event loop.
"""

import asyncio
import inspect
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from math import inf
from typing import Any, Protocol, TypeVar

from asgiref.sync import sync_to_async

from django_distlock._leases.client import Client
from django_distlock._stores.base import Chore, Replies, unwrap
from django_distlock._stores.operations import Operation
from django_distlock._support.clock import REAL_TIME, Clock, monotonic
from django_distlock._support.threads import Inbox, NoThread
from django_distlock.exceptions import LockUnavailable

T = TypeVar("T")

Operations = Sequence[Operation]


class Mailbox(Protocol):
    loop: asyncio.AbstractEventLoop | None  # The one that must run for a message to be taken.

    def put(self, message: Any, /) -> None:
        """From any thread."""

    async def take(self, until: float) -> Any:
        """The next message, or None when that time has come."""


class IO:
    blocking: bool
    mailbox: Callable[[Clock], Mailbox]

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        """Call code that may block."""
        raise NotImplementedError

    async def sleep(self, duration: float) -> None:
        await self.mailbox(REAL_TIME).take(monotonic() + duration)

    async def ask(self, client: Client, operation: Operation) -> Any:
        """One operation's reply. Raises ``LockUnavailable``."""
        return unwrap((await self.execute(client, [operation]))[0])

    async def execute(self, client: Client, batch: Operations, timeout: float = 0) -> Replies:
        """``timeout``, if any, shortens the wait for the store."""
        return await self.dispatch(client, batch, timeout)

    async def dispatch(self, client: Client, batch: Operations, timeout: float) -> Replies:
        """Go through the dispatcher, which sees them through even if the caller stops waiting."""
        mailbox, store = self.mailbox(REAL_TIME), client.store
        try:
            client.dispatcher.submit(batch, mailbox.put)
        except NoThread as error:
            if not self.blocking:
                return [error] * len(batch)
            with closing(store.session()) as session:
                return session.run(batch, timeout or None)
        # As long as a session's two attempts, and a moment for its own account of the failure.
        replies: Replies | None = await mailbox.take(
            monotonic() + (timeout or 2 * store.timeout + 0.1)
        )
        return replies or [LockUnavailable(f"{store.title} did not answer in time.")] * len(batch)


class _ThreadMailbox:
    loop: asyncio.AbstractEventLoop | None = None

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue: Inbox = queue.SimpleQueue()
        self.put = self._queue.put

    async def take(self, until: float) -> Any:
        return self._clock.receive(self._queue, until)


class _Blocking(IO):
    blocking = True
    mailbox = _ThreadMailbox

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        return function()

    async def execute(
        self, client: Client, batch: Operations, timeout: float = 0, meanwhile: Chore | None = None
    ) -> Replies:
        try:
            session = client.idle_sessions.pop()
        except IndexError:
            return await self.dispatch(client, batch, timeout)
        try:
            return session.run(batch, timeout or None, meanwhile)
        finally:
            client.idle_sessions.append(session)


class _TaskMailbox:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.loop: Any = asyncio.get_running_loop()
        # Not a Queue, whose get() raises if its task is collected after the loop has closed.
        self._messages: deque[Any] = deque()
        self._has_mail = asyncio.Event()

    def put(self, message: Any, /) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is left to tell.
            self.loop.call_soon_threadsafe(self._deliver, message)

    async def take(self, until: float) -> Any:
        if (timeout := until - self._clock.now()) == inf:
            return await self._next()
        alarm: asyncio.TimerHandle | threading.Timer
        if inspect.isbuiltin(time.monotonic):
            alarm = self.loop.call_later(timeout, self._deliver, None)
        else:  # freezegun has stopped the loop's clock.
            alarm = threading.Timer(timeout, self.put, [None])
            alarm.start()
        try:
            return await self._next()
        finally:
            alarm.cancel()

    def _deliver(self, message: Any) -> None:
        self._messages.append(message)
        self._has_mail.set()

    async def _next(self) -> Any:
        if not self._messages:
            self._has_mail.clear()
            await self._has_mail.wait()
        return self._messages.popleft()


class _Asyncio(IO):
    blocking = False
    mailbox = _TaskMailbox

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        if uses_orm:
            return await sync_to_async(function)()
        # Not the loop's executor, which may be full of threads that wait for this very lock.
        thread = ThreadPoolExecutor(1, "distlock-receiver")
        try:
            return await sync_to_async(function, thread_sensitive=False, executor=thread)()
        finally:
            thread.shutdown(wait=False)


class _Destroyed(IO):
    """For a task that the garbage collector is closing. It cannot wait, so it only sends."""

    blocking = False

    async def run(self, function: Callable[[], T], *, uses_orm: bool = False) -> T:
        return function()

    async def dispatch(self, client: Client, batch: Operations, timeout: float) -> Replies:
        with suppress(NoThread):
            client.dispatcher.submit(batch, lambda replies: None)
        return [LockUnavailable("Its task was destroyed.")] * len(batch)


BLOCKING = _Blocking()
ASYNCIO = _Asyncio()
DESTROYED = _Destroyed()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("A coroutine over BLOCKING was suspended.")
