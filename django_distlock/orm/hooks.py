"""Reports commits, rollbacks and autocommit writes, for which Django has no signals.

This is the only module that relies on Django's private attributes, and
``tests/transactions/test_django_internals.py`` pins each of them. Connections are left alone
until the process takes its first lock.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from weakref import WeakSet

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

_STORES_NOTHING = re.compile(
    r"[\s(]*(SELECT|BEGIN|SAVEPOINT|RELEASE|ROLLBACK|SET|SHOW|PRAGMA)\b", re.IGNORECASE
)


class Observer(Protocol):
    def is_watching(self) -> bool:
        """False when no lock is held or kept, to spare queries the other calls."""

    def before_commit(self, connection: BaseDatabaseWrapper) -> None:
        """Raise to turn the commit into a rollback."""

    def on_stored(self, connection: BaseDatabaseWrapper) -> None:
        """A commit or an autocommit write is being sent."""

    def on_undone(self, connection: BaseDatabaseWrapper) -> None: ...

    def after_transaction(self, connection: BaseDatabaseWrapper) -> None: ...


def in_transaction(connection: Any) -> bool:
    """A ``TestCase``'s own blocks do not count, as the code under test does not know of them."""
    if connection.autocommit or connection.connection is None or connection.closed_in_transaction:
        return False
    return not _at_test_level(connection)


def open_transactions() -> list[BaseDatabaseWrapper]:
    """This thread's connections that are inside a transaction, whose end will be reported."""
    if not _autocommit_off and hasattr(_this_thread, "is_hooked"):
        return []  # Looking connections up would be a tenth of the cost of a lock.
    found = []
    for connection in connections.all(initialized_only=True):
        hooks = _hooks_of(connection)  # It may have connected before this module was imported.
        if in_transaction(connection):
            hooks.prepare_to_keep()
            found.append(connection)
    _this_thread.is_hooked = True
    return found


def will_roll_back(connection: BaseDatabaseWrapper) -> bool:
    return connection.needs_rollback


@contextmanager
def unreported(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """For the lock's own writes, which are no part of the caller's work."""
    hooks = _hooks_of(connection)
    try:
        hooks.muted = True
        yield
    finally:
        hooks.muted = False


def observe(observer: Observer) -> None:
    """Hook every connection, present and future: a task's lock covers commits in any thread."""
    global _observer
    if _observer is None:
        with _hooking:
            for connection in [*_unhooked, *connections.all(initialized_only=True)]:
                _hook(connection, observer)
            _observer = observer


_observer: Observer | None = None
_unhooked: WeakSet[BaseDatabaseWrapper] = WeakSet()
_hooking = threading.Lock()
_this_thread = threading.local()
# The ids of the connections that may be in a transaction, in any thread.
_autocommit_off: set[int] = set()


@receiver(connection_created)
def _on_connection_created(*, connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    if _observer is None:
        with _hooking:
            _unhooked.add(connection)
    if _observer:
        _hook(connection, _observer)


def _hook(connection: Any, observer: Observer) -> "_Hooks":
    if "_distlock_hooks" not in vars(connection):
        connection._distlock_hooks = _Hooks(connection, observer)
    hooks: _Hooks = connection._distlock_hooks
    return hooks


def _hooks_of(connection: BaseDatabaseWrapper) -> "_Hooks":
    assert _observer
    return _hook(connection, _observer)


def _at_test_level(connection: Any) -> bool:
    blocks = connection.atomic_blocks
    return bool(blocks) and blocks[-1]._from_testcase


class _ReportingStack(list[Any]):
    def __init__(self, blocks: list[Any], after_pop: Callable[[Any], None]) -> None:
        super().__init__(blocks)
        self._after_pop = after_pop

    def pop(self, index: Any = -1, /) -> Any:
        block = super().pop(index)
        self._after_pop(block)
        return block


class _Hooks:
    """Stands in for some methods of one connection object."""

    METHODS = (
        "commit",
        "rollback",
        "close",
        "set_autocommit",
        "savepoint_commit",
        "savepoint_rollback",
    )

    def __init__(self, connection: Any, observer: Observer) -> None:
        self.muted = False
        self._connection = connection
        self._observer = observer
        self._has_pending_work = False
        self._autocommit_follows = False
        # Under a TestCase, the savepoint that stands for the transaction now ending.
        self._ending_savepoint: str | None = None
        self._original = {name: getattr(connection, name) for name in self.METHODS}
        for name in self.METHODS:
            setattr(connection, name, getattr(self, name))
        # First, because ``execute_wrapper()`` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, self._execute)
        if connection.connection is not None and not connection.autocommit:
            _autocommit_off.add(id(connection))

    def commit(self) -> None:
        if not self._connection.in_atomic_block:  # Inside one, Django refuses the call.
            self._allow_commit(undo=self._roll_back_or_close)
        self._original["commit"]()
        self._has_pending_work = False
        if self._autocommit_follows:
            self._connection.run_on_commit.insert(0, (set(), self._ended, False))
        else:
            self._ended()

    def rollback(self) -> None:
        self._original["rollback"]()
        self._has_pending_work = False
        self._observer.on_undone(self._connection)
        if not self._autocommit_follows:
            self._ended()

    def close(self) -> None:
        was_open = in_transaction(self._connection)
        try:
            self._original["close"]()
        finally:
            # An in-memory SQLite database ignores the call.
            if was_open and not in_transaction(self._connection):
                self._undone()

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        """Turning it on ends a manual transaction, which SQLite and MySQL then commit."""
        if autocommit and self._has_pending_work and not self._connection.in_atomic_block:
            self._allow_commit(undo=self._roll_back_or_close)
        try:
            self._original["set_autocommit"](autocommit, *args, **kwargs)
        finally:
            if not autocommit:  # Only now: the call may have connected, and so turned it on.
                _autocommit_off.add(id(self._connection))
            elif self._autocommit_follows or not in_transaction(self._connection):
                self._ended()

    def prepare_to_keep(self) -> None:
        """An ``atomic`` block's end is reported once it has turned autocommit back on.

        Before that, a query by a signal's receiver would open a new transaction.
        """
        connection = self._connection
        _autocommit_off.add(id(connection))
        self._follow_test_blocks()
        if connection.atomic_blocks and not connection.atomic_blocks[0]._from_testcase:
            self._autocommit_follows = connection.commit_on_exit

    def _follow_test_blocks(self) -> None:
        """Under a TestCase only the depth of the blocks shows where a transaction would end."""
        blocks = self._connection.atomic_blocks
        if blocks and blocks[0]._from_testcase and not isinstance(blocks, _ReportingStack):
            self._connection.atomic_blocks = _ReportingStack(blocks, self._after_block)

    def savepoint_commit(self, savepoint: str) -> None:
        ending = savepoint == self._ending_savepoint
        if ending:
            self._allow_commit(undo=lambda: self.savepoint_rollback(savepoint))
        self._original["savepoint_commit"](savepoint)
        if ending:
            self._ended()

    def savepoint_rollback(self, savepoint: str) -> None:
        self._original["savepoint_rollback"](savepoint)
        if savepoint == self._ending_savepoint:
            self._undone()

    def _after_block(self, block: Any) -> None:
        if _at_test_level(self._connection) and not block._from_testcase:
            self._ending_savepoint = self._connection.savepoint_ids[-1]
            if self._ending_savepoint is None:  # savepoint=False, so no other call will follow.
                self._observer.on_stored(self._connection)
                self._ended()

    def _allow_commit(self, undo: Callable[[], None]) -> None:
        try:
            self._observer.before_commit(self._connection)
        except BaseException:
            # Django rolls back only after a DatabaseError. After any other exception it turns
            # autocommit back on, and on SQLite and MySQL that would commit.
            undo()
            raise
        # Ahead of the COMMIT, which may take effect even though its reply is lost.
        self._observer.on_stored(self._connection)

    def _roll_back_or_close(self) -> None:
        try:
            self.rollback()
        except Error:
            self.close()

    def _undone(self) -> None:
        self._observer.on_undone(self._connection)
        self._ended()

    def _ended(self) -> None:
        self._has_pending_work = self._autocommit_follows = False
        self._ending_savepoint = None
        if self._connection.autocommit or self._connection.connection is None:
            _autocommit_off.discard(id(self._connection))
        self._observer.after_transaction(self._connection)

    def _execute(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        if self._observer.is_watching() and not self.muted:
            self._follow_test_blocks()
            if not (isinstance(sql, str) and _STORES_NOTHING.match(sql)):
                if in_transaction(self._connection):
                    self._has_pending_work = True
                else:
                    self._observer.on_stored(self._connection)
        return execute(sql, *args)
