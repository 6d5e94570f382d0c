"""The worker's side. ``django.tasks`` cannot put a call back, so it waits in the lock's queue."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import sync_to_async
from django.dispatch import receiver
from django.tasks.signals import task_finished, task_started

from django_distlock._tasks.claims import keep_claim
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import Policy
from django_distlock._tasks.runs import TaskLock, inside_run, is_inside_run
from django_distlock._tasks.store import tolerating_outage
from django_distlock.django_tasks._enqueueing import (
    call_of,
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
        name = name_of_run(policy, args[takes_context:], kwargs)
        with (
            ExitStack() as block,
            closing(_Turn(policy, name, args[takes_context:], kwargs)) as turn,
        ):
            while turn.is_waiting:
                try:
                    block.enter_context(turn.lock)
                    turn.begin()
                except (LockUnavailable, LockLost) as error:
                    time.sleep(turn.pause_after(error))
            with inside_run(name):
                return function(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        # django-tenants shows the tenant only to the thread that has the connection.
        name = await sync_to_async(name_of_run)(policy, args[takes_context:], kwargs)
        async with AsyncExitStack() as block:
            turn = block.enter_context(closing(_Turn(policy, name, args[takes_context:], kwargs)))
            while turn.is_waiting:
                try:
                    await block.enter_async_context(turn.lock)
                    await sync_to_async(turn.begin, thread_sensitive=False)()
                except (LockUnavailable, LockLost) as error:
                    await asyncio.sleep(turn.pause_after(error))
            with inside_run(name):
                return await function(*args, **kwargs)

    wrapper: Any = wraps(function)(arun if iscoroutinefunction(function) else run)
    wrapper._distlock_policy = policy
    return wrapper


class _Turn:
    """One call's wait for its lock, during which its claim is kept."""

    def __init__(self, policy: Policy, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        result = _starting.get()
        if result and result.task.module_path == policy.task_name:
            _starting.set(None)  # A call from inside the run is not this one.
        else:
            result = None
        task_id = str(result.id) if result else ""
        self._policy = policy
        self._message = Message(name, task_id)
        self._is_on_worker = result and not is_immediate(result.task)
        details = {"task_id": task_id, "call": call_of(policy, args, kwargs)}
        cooldown = 0 if is_inside_run(name) else policy.cooldown
        self.lock = TaskLock(policy, name, details, wait=None, cooldown=cooldown)
        self.is_waiting = not is_inside_run(name)  # Or the lock's holder waits for this call.
        if self._is_on_worker and policy.takes_claims:
            keep_claim(policy, self._message, details, policy.queue_ttl, lambda: self.is_waiting)

    def pause_after(self, error: Exception) -> float:
        if not self._is_on_worker:  # Its caller is there to be told.
            raise error
        title = f"{self._policy.task_name}[{self._message.identity!r}]"
        logger.warning("%s waits for its lock. %s", title, error)
        return min(self._policy.lease / 3, _LONGEST_PAUSE)

    def begin(self) -> None:
        self.close()
        if self._policy.takes_claims:
            with tolerating_outage(self._message.name):
                self._message.evict_claim()

    def close(self) -> None:
        self.is_waiting = False
