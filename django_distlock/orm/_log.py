"""The log of ``on_violation="log"``: one record for each mistake, however often it is made."""

import logging
import sys
import time
import traceback
from asyncio import Task
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType
from typing import Any

from asgiref.sync import SyncToAsync
from django.db.models import Manager, Model, QuerySet

from django_distlock._support.clock import monotonic
from django_distlock._support.runtime import runtime
from django_distlock._support.sites import frames_from, is_in, is_standard
from django_distlock.exceptions import LockError
from django_distlock.signals import logger

# They write only because they are told to.
_PLUMBING = ("asgiref", "django.db", "django.forms", "django.utils", "django_distlock")
_WRITES = ("save", "save_base", "delete", "update", "bulk_create", "bulk_update")
_SUSPENDING = 2.0


class _Reported(dict[tuple[object, ...], object]):
    """A dict for its atomic setdefault."""


def log_once(model: type[Model], violation: LockError) -> None:
    if not logger.isEnabledFor(logging.WARNING):
        return
    site = next(filter(_is_site, call_chain()), sys._getframe())
    file, line = site.f_code.co_filename, site.f_lineno
    fields = {"model": model._meta.label_lower, "kind": type(violation).__name__}
    mine = object()
    if runtime().part(_Reported).setdefault((file, line, *fields.values()), mine) is not mine:
        return
    stack = f"Stack (most recent call last):\n{''.join(traceback.format_stack(site)).rstrip()}"
    message = "%s: %s (at %s:%d)", (fields["kind"], str(violation), file, line)
    details: Any = {"func": site.f_code.co_name, "extra": fields, "sinfo": stack}
    logger.handle(
        logger.makeRecord(logger.name, logging.WARNING, file, line, *message, None, **details)
    )


def call_chain() -> Iterator[FrameType]:
    """Innermost first. Under ``asave()``, they go on in the task that awaits this thread."""
    frames = frames_from(sys._getframe())
    yield from takewhile(lambda frame: not is_in(frame, "asgiref"), frames)
    task: Task[Any] | None = getattr(SyncToAsync.threadlocal, "current_task", None)
    coroutine: Any = task and task.get_coro()
    # A coroutine shows what it awaits only once it is suspended, and this thread may be ahead.
    deadline = monotonic() + _SUSPENDING
    while getattr(coroutine, "cr_running", False) and monotonic() < deadline:
        time.sleep(0.0001)
    awaiting = []
    while frame := getattr(coroutine, "cr_frame", None):
        awaiting.append(frame)
        coroutine = coroutine.cr_await
    yield from reversed(awaiting)
    yield from frames


def _is_site(frame: FrameType) -> bool:
    """A model's own ``save()`` is not, or it would stand for all of its callers."""
    if is_standard(frame) or is_in(frame, *_PLUMBING):
        return False
    is_write = frame.f_code.co_name.removeprefix("a") in _WRITES
    return not (is_write and isinstance(frame.f_locals.get("self"), (Model, Manager, QuerySet)))
