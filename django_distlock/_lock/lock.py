"""What ``distlock(...)`` returns."""

import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, Generic, ParamSpec, TypeVar

from django.core.exceptions import SynchronousOnlyOperation

from django_distlock._leases.actors import running_loop
from django_distlock._leases.io import ASYNCIO, BLOCKING, IO, finish
from django_distlock._leases.service import current_service
from django_distlock._lock.block import give_back
from django_distlock._lock.decorator import decorate
from django_distlock._lock.entries import FrameId, OpenBlock, identify, pop_entry
from django_distlock._lock.handles import Detached
from django_distlock._lock.holds import find_hold
from django_distlock._lock.lease import Lease
from django_distlock._lock.names import name_of
from django_distlock._lock.options import Options
from django_distlock._lock.pacing import block_for
from django_distlock._lock.request import Request, Source
from django_distlock._lock.scopes import final_names
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import IsHeld
from django_distlock.exceptions import LockBusy

P = ParamSpec("P")
R = TypeVar("R")
Given = TypeVar("Given")

_ENTERS_FOR_OTHERS = ("contextlib", "unittest.case", "unittest.async_case")


def site_of(frame: FrameType) -> str:
    while frame.f_back and frame.f_globals.get("__name__") in _ENTERS_FOR_OTHERS:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


async def _naming(io: IO, function: Callable[..., R], *args: Any) -> R:
    """Call what needs final names: in a thread, if they cannot be found on the event loop."""
    try:
        return function(*args)
    except SynchronousOnlyOperation:
        if io.blocking:
            raise
    return await io.run(partial(function, *args), uses_orm=True)


class Enterable(Generic[Given]):
    """Both kinds of ``with`` statement, for any number of threads and tasks at once."""

    _entries: list[OpenBlock]
    _gives_none_if_busy = False

    def __enter__(self) -> Given:
        caller = sys._getframe(1)
        return finish(self._enter(BLOCKING, site_of(caller), identify(caller)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if block := pop_entry(self._entries, sys._getframe(1)):
            finish(block.exit(error))

    def __aenter__(self) -> Coroutine[Any, Any, Given]:
        caller = sys._getframe(1)
        return self._enter(ASYNCIO, site_of(caller), identify(caller))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if block := pop_entry(self._entries, sys._getframe(1)):
            await block.exit(error)

    def _request(self, site: str) -> Request:
        raise NotImplementedError

    async def _enter(self, io: IO, site: str, frame: FrameId) -> Given:
        request = self._request(site) if io.blocking else await _naming(io, self._request, site)
        block: Any = block_for(io, request)
        try:
            lease: Any = await block.enter()
        except LockBusy:
            if not self._gives_none_if_busy:
                raise
            block = lease = None
        self._entries.append(OpenBlock(frame, request.actor, block))
        return lease  # type: ignore[no-any-return]


class Lock(Enterable[Lease]):
    """Some names and options. It can be kept, reused, and shared between threads and tasks."""

    def __init__(
        self, targets: tuple[Any, ...] | None, options: Options, detached: Detached | None = None
    ) -> None:
        self._targets = targets
        self._options = options
        self._detached = detached
        if targets and len(targets) == 1:
            self._names = [name_of(targets[0])]
        else:
            self._names = sorted(detached.owners if detached else set(map(name_of, targets or ())))
        self._entries = []

    def __repr__(self) -> str:
        return f"<Lock {self._names}>"

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if self._detached:
            raise TypeError("A handle can be resumed once, so it cannot decorate a function.")
        wrapper: Callable[P, R] = decorate(function, self._targets, self._options)
        return wrapper

    def attempt(self) -> Enterable[Lease | None]:
        """A context manager that tries once, and gives None if the lock is busy."""
        lock: Any = Lock(self._targets, replace(self._options, wait=0), self._detached)
        lock._gives_none_if_busy = True
        return lock  # type: ignore[no-any-return]

    def acquire(self) -> Lease:
        """An independent lease. It is not re-entered, and pays no heed to transactions."""
        return finish(self._acquire(BLOCKING, site_of(sys._getframe(1))))

    def aacquire(self) -> Coroutine[Any, Any, Lease]:
        """As ``acquire``."""
        return self._acquire(ASYNCIO, site_of(sys._getframe(1)))

    def locked(self) -> bool:
        """Whether anyone holds any of the names."""
        return finish(self._locked(BLOCKING))

    async def alocked(self) -> bool:
        """As ``locked``."""
        return await self._locked(ASYNCIO)

    def owned(self) -> bool:
        """Whether this thread or task holds all of the names, in a block or for a commit."""
        self._refuse_rate()
        # An event loop cannot ask the database for a key's stored spelling.
        names = final_names(self._names, self._options.scoped) if running_loop() else None
        holds = map(find_hold, names if names and not self._detached else self._final_names())
        return all(hold and not hold.grant.lost for hold in holds)

    def _refuse_rate(self) -> None:
        if self._options.rate:
            raise TypeError("A rate is never held. Use a with block, attempt() or a decorator.")

    def _final_names(self) -> Sequence[str]:
        return self._request("").names

    def _request(self, site: str) -> Request:
        if self._options.key or self._options.on_busy:
            raise TypeError("key= and on_busy= work only where distlock decorates a function.")
        if self._targets is None:
            raise TypeError("distlock() needs a name, unless it decorates a function.")
        if self._detached:
            return Request(self._names, self._options, site, (), self._detached.take_over)
        return Request.for_targets(self._names, self._targets, self._options, site)

    async def _locked(self, io: IO) -> bool:
        self._refuse_rate()
        questions = [IsHeld(name) for name in await _naming(io, self._final_names)]
        return any(map(unwrap, await io.execute(current_service().client, questions)))

    async def _acquire(self, io: IO, site: str) -> Lease:
        self._refuse_rate()
        options = self._options
        if options.atomic or options.refresh:
            raise TypeError("atomic=True and refresh=True need a with block or a decorator.")
        if options.cooldown or options.keep_on_error:
            raise TypeError("cooldown= and keep_on_error= need a block, to see it succeed or fail.")
        request, grants = await _naming(io, self._request, site), []
        try:
            for name in request.names:
                grants.append(await request.obtain(io, name))
            lease = Lease(grants)
            lease.check()
        except BaseException as error:
            await give_back(io, grants, error)
            raise
        return lease


class AdapterLock(Enterable[Lease]):
    """For an adapter, which has final names, and shows its user's code as the holder's place."""

    source: Source | None = None

    def __init__(self, names: Sequence[str], options: Options, site: str, **details: str) -> None:
        self.names = names
        self.options = options
        self._site = site
        self._details = details
        self._entries = []

    def _request(self, site: str = "") -> Request:
        return Request(self.names, self.options, self._site, (), self.source, **self._details)
