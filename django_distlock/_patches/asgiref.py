"""Before asgiref 3.14, ``sync_to_async`` does not say which task calls it."""

import asyncio
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from asgiref import sync

from django_distlock._patches.wrapping import wrap


def record_calling_tasks() -> None:
    """On import: a call that began before the first lock must know its task too."""
    if not hasattr(sync, "get_current_task"):
        wrap("asgiref.sync:SyncToAsync.__call__", _call_for_this_task)


async def _call_for_this_task(call: Any, bridge: Any, /, *args: Any, **kwargs: Any) -> Any:
    bridge = copy(bridge)
    bridge.func = partial(_run_for, asyncio.current_task(), bridge.func)
    return await call(bridge, *args, **kwargs)


def _run_for(task: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    local = sync.SyncToAsync.threadlocal
    previous, local.current_task = getattr(local, "current_task", None), task
    try:
        return function(*args, **kwargs)
    finally:
        local.current_task = previous
