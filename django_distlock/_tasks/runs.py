"""The locks that a task runs under: its own, and a place under its limit if it has one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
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
from django_distlock._stores.operations import Start
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import Details, Policy


class NotStarted(Exception):
    def __init__(self, reason: Literal["busy", "finishing", "finished"]) -> None:
        super().__init__(reason)
        self.reason = reason


class TaskLock:
    """One lock of one call, for ``with`` or ``async with``. ``options`` override the task's."""

    _source: Source | None = None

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
        self._block = Block(io, self._request())
        return self._block

    def _request(self) -> Request:
        task, details = self._task_name, self._details
        return Request(
            [self.name], self._options, task, (), self._source, task_name=task, **details
        )

    def _granted(self, grant: Grant) -> "TaskLock":
        """A copy that enters on this grant, and asks the store for none."""

        async def source(io: IO, request: Request, name: str) -> Grant:
            return grant

        granted = copy(self)
        granted._source = source
        return granted


class Run:
    """Enters the locks in their order, or none. The run's own comes last. Leave ``blocks``."""

    def __init__(self, locks: Sequence[TaskLock]) -> None:
        with ExitStack() as blocks:
            self.lease = [blocks.enter_context(lock) for lock in locks][-1]
            self.blocks = blocks.pop_all()


def start_run(
    message: Message, locks: Sequence[TaskLock], claim_life: float, is_due: Callable[[], bool]
) -> Run:
    """Take the locks, the last in exchange for the claim. Raises ``LockBusy`` or ``NotStarted``.

    ``is_due`` has the last word. It is asked outside the blocks, as its writes are not the run's.
    """
    *places, own = [lock._request() for lock in locks]
    terms, grants = own.terms(BLOCKING, message.name), list[Grant]()

    def start(owner: str) -> Start:
        return message.start(owner, terms.first_lease, terms.description, claim_life)

    try:
        grants += [finish(place.obtain(BLOCKING, place.names[0])) for place in places]
        try:
            grants.append(
                finish(acquire(BLOCKING, own.process, message.name, terms, instead=start))
            )
        except Refused as refusal:
            raise NotStarted(refusal.reply.reason) from None
        if not is_due():
            raise NotStarted("finished")
        return Run([lock._granted(grant) for lock, grant in zip(locks, grants, strict=True)])
    except BaseException:
        finish(release(BLOCKING, grants))
        raise


def is_running_here(name: str) -> bool:
    """Whether this thread or asyncio task is inside that run."""
    return bool(find_hold(current_actor(), name))
