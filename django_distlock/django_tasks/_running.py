"""The worker's side. ``django.tasks`` cannot put a call back, so it waits in the lock's queue."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import sync_to_async
from django.dispatch import receiver
from django.tasks.signals import task_finished, task_started

from django_distlock._tasks.claims import keep_claim
from django_distlock._tasks.messages import Message, tolerating_outage
from django_distlock._tasks.policy import Policy
from django_distlock._tasks.runs import TaskLock, is_running_here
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
        turn = _Turn(policy, args[takes_context:], kwargs)
        if turn.is_enclosed:
            return function(*args, **kwargs)
        with ExitStack() as block:
            with turn.keeping_claim():
                while True:
                    try:
                        block.enter_context(turn.lock)
                        break
                    except (LockUnavailable, LockLost) as error:
                        time.sleep(turn.pause_after(error))
            if policy.takes_claims:
                turn.drop_claim()
            return function(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        turn = _Turn(policy, args[takes_context:], kwargs)
        if turn.is_enclosed:
            return await function(*args, **kwargs)
        async with AsyncExitStack() as block:
            with turn.keeping_claim():
                while True:
                    try:
                        await block.enter_async_context(turn.lock)
                        break
                    except (LockUnavailable, LockLost) as error:
                        await asyncio.sleep(turn.pause_after(error))
            if policy.takes_claims:
                await sync_to_async(turn.drop_claim, thread_sensitive=False)()
            return await function(*args, **kwargs)

    wrapper: Any = wraps(function)(arun if iscoroutinefunction(function) else run)
    wrapper._distlock_policy = policy
    return wrapper


class _Turn:
    """One call's wait for its lock."""

    def __init__(self, policy: Policy, args: Any, kwargs: dict[str, Any]) -> None:
        result = _starting.get()
        if result and result.task.module_path == policy.task_name:
            _starting.set(None)  # A call from inside the run is not this one.
        else:
            result = None
        name, task_id = name_of_run(policy, args, kwargs), str(result.id) if result else ""
        self._policy = policy
        self._message = Message(name, task_id)
        self._details = {"task_id": task_id, "call": call_of(policy, args, kwargs)}
        self._is_on_worker = result and not is_immediate(result.task)
        self.is_enclosed = enclosing_run.get() == name  # The lock's holder waits for this call.
        cooldown = 0 if is_running_here(name) else policy.cooldown
        self.lock = TaskLock(policy, name, self._details, wait=None, cooldown=cooldown)

    @contextmanager
    def keeping_claim(self) -> Iterator[None]:
        policy, is_waiting = self._policy, True
        if self._is_on_worker and policy.takes_claims:
            keep_claim(policy, self._message, self._details, policy.queue_ttl, lambda: is_waiting)
        try:
            yield
        finally:
            is_waiting = False

    def pause_after(self, error: Exception) -> float:
        if not self._is_on_worker:  # Its caller is there to be told.
            raise error
        title = f"{self._policy.task_name}[{self._message.identity!r}]"
        logger.warning("%s waits for its lock. %s", title, error)
        return min(self._policy.lease / 3, _LONGEST_PAUSE)

    def drop_claim(self) -> None:
        with tolerating_outage(self._message.name):
            self._message.evict_claim()
