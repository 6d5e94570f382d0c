"""A caller's thread, which stops ahead of each step."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections

from django_distlock._support.fresh_reads import FreshReads
from django_distlock._support.sites import is_in, is_standard, users_site
from django_distlock.orm._log import call_chain
from django_distlock.testing._databases import Databases
from django_distlock.testing._errors import RaceError

# They concern one connection alone, so their place among others' steps makes no difference.
_NO_STEP = re.compile(r"\s*(SAVEPOINT|RELEASE|SET|PRAGMA|SELECT\s+(@@|VERSION\(\)))", re.IGNORECASE)
_UNWINDING = 2.0

_here = threading.local()


class _Dismissed(BaseException):
    """Unwinds a caller whose order is over."""


@dataclass(eq=False)
class Step:
    caller: str
    action: str
    name: str  # Of a lock or a key in a cache.
    site: str
    database: str = DEFAULT_DB_ALIAS
    has_waited: bool = False
    has_failed: bool = False


@dataclass
class Stage:
    """What the callers of one order share."""

    databases: Databases
    steps: list[Step] = field(default_factory=list)
    changed: threading.Condition = field(default_factory=threading.Condition)
    scheduler: threading.Thread = field(default_factory=threading.current_thread)
    refusal: RaceError | None = None
    is_over: bool = False

    def caller_here(self, used: str) -> "Caller | None":
        """None on the test's own thread."""
        if not (caller := current_caller()) and threading.current_thread() is not self.scheduler:
            self.refuse_thread(f"uses {used} from another thread or a task")
        return caller

    def refuse_thread(self, deed: str = "uses a lock from another thread or a task") -> NoReturn:
        """It is noted too, since the code under test may swallow it."""
        self.refusal = self.refusal or RaceError(
            f"A caller {deed}, and race schedules only the callers' own threads. Make that work "
            "synchronous in this test, or pass it as a caller of its own."
        )
        raise self.refusal

    def watch(self, connection: Any) -> None:
        try:
            self.databases.watch(connection)
        except RaceError as error:
            self.refusal = error
            raise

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
            self.site, self.is_ready = _site(), is_ready
            self._park()

    def tell(self, action: str, name: str = "", database: str = DEFAULT_DB_ALIAS) -> None:
        if not self.stage.is_over:
            self.step = Step(self.letter, action, name, self.site, database)
            self.stage.steps.append(self.step)

    def send(self, connection: Any, sql: str, send: Callable[[], Any]) -> Any:
        if self.stage.is_over:
            if sql.startswith("ROLLBACK"):
                return send()
            raise _Dismissed
        if _NO_STEP.match(sql) or self.stage.databases.is_own(connection):
            return send()
        databases = self.stage.databases
        self.stage.watch(connection)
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
            self.step.has_waited, self.step.has_failed = True, False
            self.take_turn(lambda: not databases.has_sqlite_rival(connection))

    def _send(self, connection: Any, send: Callable[[], Any]) -> Any:
        self.sending = connection
        try:
            return send()
        except Exception:
            self.step.has_failed = not self.stage.is_over
            raise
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
        with suppress(_Dismissed), FreshReads():  # A query cache would outlive the order.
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


def _site() -> str:
    """For an async view's query, the line that awaits it."""
    ours = ("asgiref", "django", "django_distlock")
    outside = (each for each in call_chain() if not (is_standard(each) or is_in(each, *ours)))
    return users_site(next(outside, None))
