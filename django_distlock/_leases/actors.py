"""An actor is the thread or asyncio task that a lock belongs to."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from asgiref import sync

from django_distlock._patches.asgiref import record_calling_tasks

record_calling_tasks()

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
