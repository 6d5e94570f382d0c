"""A caller's thread, which stops ahead of each step, and the patches that make it stop."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any, NoReturn
from unittest.mock import patch

from django.core.signals import got_request_exception
from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper
from django.test.signals import template_rendered

from django_distlock._support.sites import frames_from, is_in, is_standard, users_site
from django_distlock.testing._databases import Databases
from django_distlock.testing._errors import RaceError

# They concern one connection alone, so their place among others' steps makes no difference.
_NO_STEP = re.compile(r"\s*(SAVEPOINT|RELEASE|SET|PRAGMA|SELECT\s+(@@|VERSION\(\)))", re.IGNORECASE)
_UNWINDING = 2.0

_here = threading.local()
_stages: list["Stage"] = []


class _Dismissed(BaseException):
    """Unwinds a caller whose order is over."""


@dataclass(eq=False)
class Step:
    caller: str
    action: str
    lock: str
    site: str
    database: str = DEFAULT_DB_ALIAS
    has_waited: bool = False


@dataclass
class Stage:
    """What the callers of one order share."""

    databases: Databases
    steps: list[Step] = field(default_factory=list)
    changed: threading.Condition = field(default_factory=threading.Condition)
    scheduler: threading.Thread = field(default_factory=threading.current_thread)
    refusal: RaceError | None = None
    is_over: bool = False

    def __enter__(self) -> None:
        _stages.append(self)

    def __exit__(self, *exc_info: object) -> None:
        _stages.remove(self)

    def refuse_thread(self, deed: str = "uses a lock from another thread or a task") -> NoReturn:
        """It is noted too, since the code under test may swallow it."""
        self.refusal = self.refusal or RaceError(
            f"A caller {deed}, and race schedules only the callers' own threads. Make that work "
            "synchronous in this test, or pass it as a caller of its own."
        )
        raise self.refusal

    def clear(self, callers: list["Caller"]) -> None:
        """End the callers that have not ended, so that nothing holds up the restoring."""
        self.is_over = True
        left = [caller for caller in callers if caller.thread.ident and not caller.is_done]
        for caller in left:
            caller.dismiss()
        for caller in left:
            caller.thread.join(_UNWINDING)
            self.databases.cut_off(caller.letter)


class Caller:
    def __init__(self, letter: str, function: Callable[[], Any], stage: Stage) -> None:
        self.letter, self.stage = letter, stage
        self.thread = threading.Thread(target=self._run, args=[function], name=letter, daemon=True)
        self.result: Any = None
        self.error: BaseException | None = None
        self.site = ""
        self.step = Step(letter, "", "", "")
        self.is_parked, self.is_done = True, False
        self.is_ready: Callable[[], bool] = lambda: True
        self.sending: Any = None  # The connection whose reply it awaits.
        self.was_blocked = False  # Others have run since it sent that, so it must stop afterwards.
        self._is_victim = False
        self._connections = stage.databases.connections_of(letter)
        self._go = threading.Semaphore(0)

    # The scheduler's side.

    def start(self) -> None:
        self.is_parked = False
        self.thread.start()

    def go(self) -> None:
        self.is_parked = self.was_blocked = False
        self._go.release()

    def is_in_transaction(self, vendor: str = "") -> bool:
        """On SQLite, Django turns autocommit off only once BEGIN has been sent."""
        in_use = (each for each in self._connections if vendor in ("", each.vendor))
        return any(each.connection and not each.autocommit for each in in_use)

    def lose_deadlock(self) -> None:
        self._is_victim = True
        self.stage.databases.cancel(self.sending)

    def whereabouts(self) -> str:
        return users_site(sys._current_frames().get(self.thread.ident or 0))

    def dismiss(self) -> None:
        if connection := self.sending:
            self.stage.databases.cancel(connection)
        elif not self.is_parked:  # It may never come to another step.
            ident, error = ctypes.c_ulong(self.thread.ident or 0), ctypes.py_object(_Dismissed)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        self._go.release()

    # The thread's side.

    def take_turn(self, is_ready: Callable[[], bool] = lambda: True) -> None:
        if not self.stage.is_over:
            self.site, self.is_ready = users_site(sys._getframe()), is_ready
            self._park()

    def tell(self, action: str, lock: str = "", database: str = DEFAULT_DB_ALIAS) -> None:
        if not self.stage.is_over:
            self.step = Step(self.letter, action, lock, self.site, database)
            self.stage.steps.append(self.step)

    def send(self, connection: Any, sql: str, send: Callable[[], Any]) -> Any:
        if self.stage.is_over:
            if sql.startswith("ROLLBACK"):
                return send()
            raise _Dismissed
        if _NO_STEP.match(sql):
            return send()
        databases = self.stage.databases
        databases.watch(connection)
        self.take_turn()
        while True:
            self.tell(sql, database=connection.alias)
            try:
                return self._send(connection, send)
            except OperationalError as error:
                if self._is_victim:
                    self._is_victim = False
                    cause = connection.Database.errors.DeadlockDetected("deadlock detected")
                    raise OperationalError(*cause.args) from cause
                if connection.vendor != "sqlite" or "is locked" not in str(error):
                    raise
                if not databases.has_sqlite_rival(connection):
                    raise
            self.step.has_waited = True
            self.take_turn(lambda: not databases.has_sqlite_rival(connection))

    def _send(self, connection: Any, send: Callable[[], Any]) -> Any:
        self.sending = connection
        try:
            return send()
        finally:
            with self.stage.changed:
                self.sending, must_stop = None, self.was_blocked
            if must_stop:
                self._park()

    def _park(self) -> None:
        with self.stage.changed:
            self.is_parked = True
            self.stage.changed.notify()
        if not self.stage.is_over:
            self._go.acquire()
        if self.stage.is_over:
            raise _Dismissed

    def _run(self, function: Callable[[], Any]) -> None:
        _here.caller = self
        with suppress(_Dismissed):
            for connection in self._connections:
                connections[connection.alias] = connection
            try:
                self.result = function()
            except BaseException as error:
                self.error = None if self.stage.is_over else error
            if self.is_in_transaction():
                self.stage.databases.cut_off(self.letter)  # As the end of its process would.
            with self.stage.changed:
                self.is_done = True
                self.stage.changed.notify()


def current_caller() -> Caller | None:
    return getattr(_here, "caller", None)


@contextmanager
def intercepting() -> Iterator[None]:
    """Below every execute wrapper, so that a step comes after the lock's own check of a write."""
    patches: list[tuple[Any, str, Callable[..., Any]]] = [
        (CursorWrapper, "_execute", _execute),
        (CursorWrapper, "_executemany", _execute),
        (BaseDatabaseWrapper, "_commit", partial(_end, "COMMIT")),
        (BaseDatabaseWrapper, "_rollback", partial(_end, "ROLLBACK")),
        (threading.Thread, "start", _start_thread),
    ]
    with ExitStack() as stack:
        for owner, name, around in patches:
            method = partialmethod(_call, around, getattr(owner, name))
            stack.enter_context(patch.object(owner, name, method))
        for signal in (got_request_exception, template_rendered):
            stack.enter_context(patch.object(signal, "connect", partial(_connect, signal.connect)))
        connection_created.connect(_on_connection)
        stack.callback(connection_created.disconnect, _on_connection)
        yield


def _call(self: Any, around: Callable[..., Any], original: Callable[..., Any], *args: Any) -> Any:
    return around(self, partial(original, self, *args), *args)


def _execute(cursor: CursorWrapper, send: Callable[[], Any], sql: object, *args: Any) -> Any:
    return _end(sql if isinstance(sql, str) else "SQL", cursor.db, send)


def _end(sql: str, connection: Any, send: Callable[[], Any]) -> Any:
    if caller := current_caller():
        is_ours = caller.stage.databases.is_own(connection)
        return send() if is_ours else caller.send(connection, sql, send)
    if _stages and threading.current_thread() is not _stages[-1].scheduler:
        _stages[-1].refuse_thread("uses the database from another thread or a task")
    return send()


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
        caller.stage.databases.on_connect(connection)
