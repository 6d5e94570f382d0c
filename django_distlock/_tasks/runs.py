"""The locks that a task runs under: its own, and a place under its limit if it has one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from django_distlock._core.block import Block
from django_distlock._core.lease import Lease
from django_distlock._core.request import Request, Source
from django_distlock._leases.acquiring import Refused, acquire
from django_distlock._leases.actors import current_actor
from django_distlock._leases.grant import Grant
from django_distlock._leases.holds import find_hold
from django_distlock._leases.io import ASYNCIO, BLOCKING, IO, finish
from django_distlock._leases.releasing import release
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import Details, Policy
from django_distlock.exceptions import LockBusy


class TaskLock:
    """One lock of one call, for ``with`` or ``async with``. ``options`` override the task's."""

    _source: Source | None = None  # If ``start_run`` has got the lease already.

    def __init__(self, policy: Policy, name: str, details: Details, **options: Any) -> None:
        self.name = name
        self._task_name = policy.task_name
        self._details = details
        self._options = replace(policy.lock_options, **options)
        self.limit = self._options.limit

    def __enter__(self) -> Lease:
        return finish(self._open(BLOCKING).enter())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        finish(self._block.exit(error))

    async def __aenter__(self) -> Lease:
        return await self._open(ASYNCIO).enter()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._block.exit(error)

    def _open(self, io: IO) -> Block:
        self._block = Block(io, self._request(self._source))
        return self._block

    def _request(self, source: Source | None = None) -> Request:
        task, details = self._task_name, self._details
        return Request([self.name], self._options, task, (), source, task_name=task, **details)


class Run:
    """Enters the locks in their order, or none. The run's own comes last. Leave ``blocks``."""

    def __init__(self, locks: Sequence[TaskLock]) -> None:
        with ExitStack() as blocks:
            self.lease = [blocks.enter_context(lock) for lock in locks][-1]
            self.blocks = blocks.pop_all()


def start_run(
    message: Message, locks: Sequence[TaskLock], claim_life: float, is_due: Callable[[], bool]
) -> Run | Literal["busy", "finishing", "finished"]:
    """Take the locks, the last in exchange for the claim, or say why not.

    ``is_due`` has the last word. It is asked outside the blocks, as its writes are not the run's.
    """
    *places, own = [lock._request() for lock in locks]
    terms, grants = own.terms(BLOCKING, message.name), list[Grant]()
    swap = partial(message.start, terms.first_lease, terms.description, claim_life)
    try:
        grants += [finish(place.obtain(BLOCKING, place.names[0])) for place in places]
        grants.append(finish(acquire(BLOCKING, own.process, message.name, terms, instead=swap)))
        if not is_due():
            return "finished"
        for lock, grant in zip(locks, grants, strict=True):
            lock._source = partial(_already_granted, grant)
        run, grants = Run(locks), []
        return run
    except LockBusy:
        return "busy"
    except Refused as refusal:
        return refusal.reply.reason  # type: ignore[no-any-return]
    finally:
        finish(release(BLOCKING, grants))


def is_running_here(name: str) -> bool:
    """Whether this thread or asyncio task is inside that run."""
    return bool(find_hold(current_actor(), name))


async def _already_granted(grant: Grant, io: IO, request: Request, name: str) -> Grant:
    return grant
