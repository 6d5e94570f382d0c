"""The worker's side. ``django.tasks`` cannot put a call back, so it waits in the lock's queue."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from django.dispatch import receiver
from django.tasks.signals import task_finished, task_started

from django_distlock._core.block import Block
from django_distlock._leases.actors import current_actor
from django_distlock._leases.holds import find_hold
from django_distlock._leases.io import ASYNCIO, BLOCKING, IO, finish
from django_distlock._unique.keeping import keep_claim
from django_distlock._unique.messages import Message, tolerating_outage
from django_distlock._unique.policy import Policy
from django_distlock._unique.sending import claimant
from django_distlock.django_tasks._enqueueing import (
    call_of,
    enclosing_run,
    is_immediate,
    name_of_run,
)
from django_distlock.exceptions import LockLost, LockUnavailable
from django_distlock.signals import logger

_LONGEST_PAUSE = 1.0

# The result of the call that a backend is about to run. A task's function is not told its id.
_starting: ContextVar[Any] = ContextVar("distlock_starting_task", default=None)


@receiver(task_started)
def _note_start(task_result: Any, **kwargs: object) -> None:
    _starting.set(task_result)


@receiver(task_finished)
def _forget_start(**kwargs: object) -> None:
    _starting.set(None)


def locking(function: Callable[..., Any], policy: Policy, takes_context: bool) -> Any:
    """Wrap the function itself, as a backend may call it without going through its task."""

    def run(*args: Any, **kwargs: Any) -> Any:
        block = finish(_enter(BLOCKING, policy, args[takes_context:], kwargs))
        return block.call(function, *args, **kwargs) if block else function(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        block = await _enter(ASYNCIO, policy, args[takes_context:], kwargs)
        if not block:
            return await function(*args, **kwargs)
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            await block.exit(error)
            raise
        await block.exit(None)
        return result

    wrapper: Any = wraps(function)(arun if iscoroutinefunction(function) else run)
    wrapper._distlock_policy = policy
    return wrapper


async def _enter(io: IO, policy: Policy, args: Any, kwargs: dict[str, Any]) -> Block | None:
    """None if the run that holds the lock is waiting for this one."""
    result = _starting.get()
    if result and result.task.module_path == policy.task_name:
        _starting.set(None)  # A call from inside the run is not this one.
    else:
        result = None
    task_id = str(result.id) if result else ""
    message = Message(name_of_run(policy, args, kwargs), task_id)
    if enclosing_run.get() == message.name:
        return None
    details = {"task_id": task_id, "call": call_of(policy, args, kwargs)}
    cooldown = 0 if find_hold(current_actor(), message.name) else policy.cooldown
    is_on_worker = result and not is_immediate(result.task)
    is_waiting = True
    if is_on_worker and policy.takes_claims:
        holder = claimant(policy.task_name, **details)
        keep_claim(message, holder, policy.lease, policy.queue_ttl, lambda: is_waiting)
    try:
        while True:
            block = Block(io, policy.request(message.name, details, wait=None, cooldown=cooldown))
            try:
                await block.enter()
                break
            except (LockUnavailable, LockLost) as error:
                if not is_on_worker:  # Its caller is there to be told.
                    raise
                logger.warning("%s[%r] waits for its lock. %s", policy.task_name, task_id, error)
                await io.mailbox().take(min(policy.lease / 3, _LONGEST_PAUSE))
    finally:
        is_waiting = False
    if policy.takes_claims:
        try:
            with tolerating_outage(message.name):
                await io.run(message.evict_claim)
        except BaseException as error:
            await block.exit(error)
            raise
    return block
