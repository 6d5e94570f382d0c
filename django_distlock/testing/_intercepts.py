"""The patches that make callers stop at their steps, and that keep them out of each other's way."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from typing import Any
from unittest.mock import patch

from django.core.signals import got_request_exception
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper
from django.test.signals import template_rendered

from django_distlock._support.sites import frames_from, is_in, is_standard, users_site
from django_distlock.testing._caches import Caches
from django_distlock.testing._callers import Stage, current_caller


@contextmanager
def intercepting(stage: Stage, caches: Caches) -> Iterator[None]:
    """Below every execute wrapper, so that a step comes after the lock's own check of a write."""

    def step(sql: str, connection: Any, send: Callable[[], Any]) -> Any:
        caller = stage.caller_here("the database")
        return caller.send(connection, sql, send) if caller else send()

    def execute(cursor: Any, send: Callable[[], Any], sql: object, *args: Any) -> Any:
        return step(sql if isinstance(sql, str) else "SQL", cursor.db, send)

    def call(cursor: Any, send: Callable[[], Any], procname: str, *args: Any, **named: Any) -> Any:
        return step(f"CALL {procname}", cursor.db, send)

    patches: list[tuple[Any, str, Callable[..., Any]]] = [
        (CursorWrapper, "_execute", execute),
        (CursorWrapper, "_executemany", execute),
        (CursorWrapper, "callproc", call),
        (BaseDatabaseWrapper, "_commit", partial(step, "COMMIT")),
        (BaseDatabaseWrapper, "_rollback", partial(step, "ROLLBACK")),
        (threading.Thread, "start", _start_thread),
        *caches.patches(),
    ]
    with ExitStack() as stack:
        for owner, name, around in patches:
            method = partialmethod(_call, around, getattr(owner, name))
            stack.enter_context(patch.object(owner, name, method))
        for signal in (got_request_exception, template_rendered):
            stack.enter_context(patch.object(signal, "connect", partial(_connect, signal.connect)))
        if "celery" in sys.modules:  # One flag for all threads says that an eager task is running.
            stack.enter_context(patch("celery.result._set_task_join_will_block", bool))
        connection_created.connect(_on_connection)
        stack.callback(connection_created.disconnect, _on_connection)
        yield


def _call(
    self: Any, around: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **named: Any
) -> Any:
    return around(self, partial(original, self, *args, **named), *args, **named)


def _start_thread(thread: threading.Thread, start: Callable[[], None]) -> None:
    """The lock's own threads take no steps, and asgiref's send their queries back to the caller."""
    if caller := current_caller():
        starter = next(each for each in frames_from(sys._getframe(2)) if not is_standard(each))
        if not is_in(starter, "asgiref", "django_distlock"):
            caller.stage.refuse_thread(f"starts a thread at {users_site(starter)}")
    start()


def _connect(connect: Callable[..., None], receiver: Any, *args: Any, **options: Any) -> None:
    """A test client would take other callers' exceptions and templates for its own."""
    if not (caller := current_caller()) or "dispatch_uid" not in options:
        return connect(receiver, *args, **options)

    def if_own(**details: Any) -> Any:
        return receiver(**details) if current_caller() in (caller, None) else None

    return connect(if_own, *args, **options | {"weak": False})


def _on_connection(connection: Any, **kwargs: object) -> None:
    if (caller := current_caller()) and not caller.stage.databases.is_own(connection):
        caller.stage.watch(connection)
        caller.stage.databases.on_connect(connection)
