"""What ``distlock(...)`` returns."""

import sys
from collections.abc import Awaitable, Callable, Coroutine
from copy import copy
from dataclasses import replace
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from django.db.models import Model

from django_distlock.block import Block
from django_distlock.decorator import decorate
from django_distlock.exceptions import LockBusy, LockLost
from django_distlock.holds import Owner, current_owner, find_hold
from django_distlock.lease import Lease
from django_distlock.names import name_of
from django_distlock.options import Options
from django_distlock.request import Request, ResumeRequest
from django_distlock.store import holding
from django_distlock.store.inspection import holders_of
from django_distlock.store.io import ASYNCIO, BLOCKING, IO, finish

P = ParamSpec("P")
R = TypeVar("R")


def _call_site() -> str:
    """Where the public method that calls this was called."""
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Lock:
    """Some names and options. It can be kept, reused, and shared between threads and tasks."""

    __slots__ = ("_blocks", "_names", "_options", "_targets")

    def __init__(self, targets: tuple[Any, ...] | None, options: Options) -> None:
        self._targets = targets
        self._options = options
        # One order for every caller, so that calls with several names cannot deadlock.
        self._names = sorted({name_of(target) for target in targets or ()})
        self._blocks: dict[Owner, list[Block | None]] = {}

    def __repr__(self) -> str:
        return f"<Lock {self._names}>"

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        wrapper: Callable[P, R] = decorate(function, self._targets, self._options)
        return wrapper

    def __enter__(self) -> Lease:
        return finish(self._enter(BLOCKING, _call_site()))

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if block := self._pop_block():
            finish(block.exit(error))

    def __aenter__(self) -> Awaitable[Lease]:
        return self._enter(ASYNCIO, _call_site())

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if block := self._pop_block():
            await block.exit(error)

    def attempt(self) -> "Attempt":
        """A context manager that tries once, and gives None if the lock is busy."""
        lock = copy(self)
        lock._options, lock._blocks = replace(self._options, wait=0), {}
        return Attempt(lock)

    def acquire(self) -> Lease:
        """An independent lease. It is not re-entered, and pays no heed to transactions."""
        return finish(self._acquire(BLOCKING, _call_site()))

    def aacquire(self) -> Coroutine[Any, Any, Lease]:
        return self._acquire(ASYNCIO, _call_site())

    def locked(self) -> bool:
        """Whether anyone holds any of the names."""
        return bool(finish(holders_of(BLOCKING, self._checked_names())))

    async def alocked(self) -> bool:
        return bool(await holders_of(ASYNCIO, self._checked_names()))

    def owned(self) -> bool:
        """Whether this thread or task holds all of the names, in a block or for a commit."""
        holds = (find_hold(current_owner(), name) for name in self._checked_names())
        return all(hold and not hold.grant.lost for hold in holds)

    def _checked_names(self) -> list[str]:
        if self._options.key or self._options.on_busy:
            raise TypeError("key= and on_busy= work only where distlock decorates a function.")
        if self._targets is None:
            raise TypeError("distlock() needs a name, unless it decorates a function.")
        return self._names

    def _request(self, site: str) -> Request:
        names, instances = self._checked_names(), []
        if self._options.refresh:
            instances = [each for each in self._targets or () if isinstance(each, Model)]
        return Request(names, instances, self._options, site)

    async def _enter(self, io: IO, site: str) -> Lease:
        request = self._request(site)
        block = Block(io, request)
        lease = await block.enter()
        self._push_block(request.owner, block)
        return lease

    def _push_block(self, owner: Owner, block: Block | None) -> None:
        self._blocks.setdefault(owner, []).append(block)

    def _pop_block(self) -> Block | None:
        # A generator or a fixture may be finished by another thread or task than began it.
        owners = list(self._blocks)
        owner = owners[0] if len(owners) == 1 else current_owner()
        blocks = self._blocks.get(owner)
        if not blocks:
            raise RuntimeError("A shared distlock object must be left where it was entered.")
        if len(blocks) == 1:
            del self._blocks[owner]
        return blocks.pop()

    async def _acquire(self, io: IO, site: str) -> Lease:
        if self._options.atomic or self._options.refresh:
            raise TypeError("atomic=True and refresh=True need a with block or a decorator.")
        request, grants = self._request(site), []
        try:
            for name in request.names:
                grants.append(await request.obtain(io, name))
            lease = Lease(grants)
            lease.check()
        except BaseException as error:
            if isinstance(error, LockLost):
                error.rolled_back = True  # No work has been done under it.
            await holding.release(io, grants)
            raise
        return lease


class ResumedLock(Lock):
    __slots__ = ("_owners",)

    def __init__(self, owners: dict[str, bytes], options: Options) -> None:
        super().__init__(tuple(owners), options)
        self._owners = owners

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        raise TypeError("A handle can be resumed once, so it cannot decorate a function.")

    def _request(self, site: str) -> Request:
        request = ResumeRequest(self._checked_names(), (), self._options, site)
        request.owners = self._owners
        return request


class Attempt:
    def __init__(self, lock: Lock) -> None:
        self._lock = lock

    def __enter__(self) -> Lease | None:
        return finish(self._enter(BLOCKING, _call_site()))

    def __exit__(self, *exc_info: Any) -> None:
        self._lock.__exit__(*exc_info)

    def __aenter__(self) -> Awaitable[Lease | None]:
        return self._enter(ASYNCIO, _call_site())

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._lock.__aexit__(*exc_info)

    async def _enter(self, io: IO, site: str) -> Lease | None:
        try:
            return await self._lock._enter(io, site)
        except LockBusy:
            self._lock._push_block(current_owner(), None)
            return None
