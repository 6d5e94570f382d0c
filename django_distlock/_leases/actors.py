"""An actor is the thread or asyncio task that a lock belongs to."""

import asyncio
import threading
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any

from asgiref import sync

# The object itself, since thread ids are reused and a context variable leaks to child tasks.
Actor = threading.Thread | asyncio.Task[Any]

# get_running_loop() raises where there is none, which costs ten times more.
running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop


def current_actor() -> Actor:
    """Inside ``sync_to_async``, that is the task which awaits the call."""
    if loop := running_loop():
        task = asyncio.current_task(loop)
    else:
        task = getattr(sync.SyncToAsync.threadlocal, "current_task", None)
    return task or threading.current_thread()


def borrowing_thread(actor: Actor | None) -> threading.Thread | None:
    """This thread, if it is running a sync_to_async call for the actor."""
    is_lent = isinstance(actor, asyncio.Task) and not running_loop()
    return threading.current_thread() if is_lent else None


def _record_calling_tasks() -> None:
    """Have ``sync_to_async`` note which task calls it, as it does by itself from asgiref 3.14."""
    bridges: Any = sync.SyncToAsync
    call, local = bridges.__call__, bridges.threadlocal

    def run_for(task: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        previous, local.current_task = getattr(local, "current_task", None), task
        try:
            return function(*args, **kwargs)
        finally:
            local.current_task = previous

    @wraps(call)
    async def call_for_this_task(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        bridge = copy(self)
        bridge.func = partial(run_for, asyncio.current_task(), self.func)
        return await call(bridge, *args, **kwargs)

    bridges.__call__ = call_for_this_task


if not hasattr(sync, "get_current_task"):
    _record_calling_tasks()
