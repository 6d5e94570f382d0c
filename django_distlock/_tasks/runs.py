"""The locks that a task runs under: its own, and a place under its limit if it has one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from django_distlock._leases.acquiring import Refused, acquire
from django_distlock._leases.grant import Grant
from django_distlock._leases.io import BLOCKING, IO, finish
from django_distlock._leases.releasing import release
from django_distlock._lock import AdapterLock
from django_distlock._lock.request import Request
from django_distlock._stores.operations import Unstarted
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import Details, Policy
from django_distlock.exceptions import LockBusy

# A list for each run, which is emptied at its end, since an asyncio task can outlive it.
_enclosing: ContextVar[tuple[list[str], ...]] = ContextVar("distlock_runs", default=())


@contextmanager
def inside_run(name: str) -> Iterator[None]:
    """Unlike the run's lock, this passes to the asyncio tasks that the body starts."""
    names = [name]
    previous = _enclosing.set((*_enclosing.get(), names))
    try:
        yield
    finally:
        names.clear()
        _enclosing.reset(previous)


def is_inside_run(name: str) -> bool:
    return [name] in _enclosing.get()


class TaskLock(AdapterLock):
    """One lock of one call. ``options`` override the task's."""

    def __init__(self, policy: Policy, name: str, details: Details, **options: Any) -> None:
        task = policy.task_name
        super().__init__(
            [name], replace(policy.lock_options, **options), task, task_name=task, **details
        )
        self.name = name
        self.limit = self.options.limit


class Run:
    """Enters the locks in their order, or none. The run's own comes last. Leave ``blocks``."""

    def __init__(self, locks: Sequence[TaskLock]) -> None:
        with ExitStack() as blocks:
            self.lease = [blocks.enter_context(lock) for lock in locks][-1]
            blocks.enter_context(inside_run(locks[-1].name))
            self.blocks = blocks.pop_all()


def start_run(
    message: Message, locks: Sequence[TaskLock], claim_life: float, is_due: Callable[[], bool]
) -> Run | Unstarted:
    """Take the locks, the last in exchange for the claim, or say why not.

    ``is_due`` has the last word. It is asked outside the blocks, as its writes are not the run's.
    It may raise ``LockBusy``.
    """
    *places, own = [lock._request() for lock in locks]
    terms, grants = own.terms(BLOCKING, message.name), list[Grant]()
    swap = partial(message.start, terms.first_lease, terms.description, claim_life)
    try:
        grants += [finish(place.obtain(BLOCKING, place.names[0])) for place in places]
        grants.append(finish(acquire(BLOCKING, own.service, message.name, terms, instead=swap)))
        if not is_due():
            return "finished"
        for lock, grant in zip(locks, grants, strict=True):
            lock.source = partial(_already_granted, grant)
        run, grants = Run(locks), []
        return run
    except LockBusy:
        return "busy"
    except Refused as refusal:
        return refusal.reply  # type: ignore[no-any-return]
    finally:
        finish(release(BLOCKING, grants))


async def _already_granted(grant: Grant, io: IO, request: Request, name: str) -> Grant:
    return grant
