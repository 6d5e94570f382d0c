"""Tells the guard of commits, rollbacks and autocommit writes, for which Django has no signals.

This package relies on some of Django's private attributes, and
``tests/transactions/test_django_internals.py`` pins each of them. Connections are left alone
until the process takes a lock or its middleware runs, except on MySQL: see ``has_old_snapshot``.
"""

import re
import threading
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any
from weakref import WeakSet

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_distlock._lock.transactions import guard
from django_distlock._lock.transactions.statements import is_plain_write, is_work
from django_distlock._lock.transactions.testcase import at_test_level, follow_test_blocks
from django_distlock._patches import cacheops
from django_distlock._patches.django import shadow
from django_distlock._support.clock import next_moment
from django_distlock._support.runtime import runtime
from django_distlock.exceptions import LockLost

_REPEATABLE_READ_ONCE = re.compile(
    r"\s*SET\s+(TRANSACTION\s|@@t\w+_isolation).*REPEATABLE[\s-]+READ", re.IGNORECASE | re.DOTALL
)
# Methods of drivers' cursors that write, and that Django's execute wrappers do not see.
_UNSEEN_WRITES = {"postgresql": ("copy", "copy_expert", "copy_from"), "sqlite": ("executescript",)}

_installed = False
_unhooked: WeakSet[BaseDatabaseWrapper] = WeakSet()
_this_thread = threading.local()
# The ids of the connections that may be in a transaction, in any thread.
_autocommit_off: set[int] = set()


def install() -> None:
    """Hook every connection, present and future: a task's lock covers commits in any thread."""
    global _installed
    if not _installed:
        with runtime().mutex:
            for connection in [*_unhooked, *connections.all(initialized_only=True)]:
                hooks_of(connection)
            _installed = True


@receiver(connection_created)
def _on_connection_created(*, connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    with runtime().mutex:
        if _installed or connection.vendor == "mysql":
            hooks_of(connection)
        else:
            _unhooked.add(connection)


def hooks_of(connection: Any) -> "Hooks":
    if "_distlock_hooks" not in vars(connection):
        connection._distlock_hooks = Hooks(connection)
    hooks: Hooks = connection._distlock_hooks
    return hooks


def in_transaction(connection: Any) -> bool:
    """A ``TestCase``'s own blocks do not count, as the code under test does not know of them."""
    if connection.autocommit or connection.connection is None or connection.closed_in_transaction:
        return False
    return not at_test_level(connection)


def open_transactions() -> list[BaseDatabaseWrapper]:
    """This thread's connections that are inside a transaction, whose end will be reported."""
    if not _autocommit_off and hasattr(_this_thread, "is_hooked"):
        return []  # Looking connections up would be a tenth of the cost of a lock.
    found = []
    for connection in connections.all(initialized_only=True):
        hooks = hooks_of(connection)  # It may have connected before this module was imported.
        if in_transaction(connection):
            hooks.prepare_to_keep()
            found.append(connection)
    _this_thread.is_hooked = True
    return found


class Hooks:
    """Stands in for some methods of one connection object."""

    METHODS = (
        "_prepare_cursor",
        "close",
        "commit",
        "rollback",
        "savepoint_rollback",
        "set_autocommit",
    )

    def __init__(self, connection: Any) -> None:
        # MySQL does not tell when one transaction has an isolation level of its own.
        self.has_old_snapshot = False
        self._connection = connection
        self._is_mysql = connection.vendor == "mysql"
        self._unseen_writes = ("callproc", *_UNSEEN_WRITES.get(connection.vendor, ()))
        self._began = 0  # The moment at which autocommit was last turned off.
        self._is_broken_by_refusal = False
        self._has_pending_work = False
        self._autocommit_follows = False
        self._original = shadow(connection, **{name: getattr(self, name) for name in self.METHODS})
        # First, because ``execute_wrapper()`` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, self._execute)
        if connection.connection is not None and not connection.autocommit:
            _autocommit_off.add(id(connection))

    def commit(self) -> None:
        if not self._connection.in_atomic_block:  # Inside one, Django refuses the call.
            self.allow_commit(undo=self._roll_back_or_close)
        self._original["commit"]()
        self._has_pending_work = False
        if self._autocommit_follows:
            self._connection.run_on_commit.insert(0, (set(), self.ended, False))
        else:
            self.ended()

    def rollback(self) -> None:
        self._original["rollback"]()
        self._has_pending_work = False
        guard.on_undone(self._connection)
        if not self._autocommit_follows:
            self.ended()

    def savepoint_rollback(self, savepoint: str) -> None:
        self._original["savepoint_rollback"](savepoint)
        guard.on_undone(self._connection, savepoint)

    def close(self) -> None:
        was_open = in_transaction(self._connection)
        try:
            self._original["close"]()
        finally:
            # An in-memory SQLite database ignores the call.
            if was_open and not in_transaction(self._connection):
                guard.on_undone(self._connection)
                self.ended()

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        """Turning it on ends a manual transaction, which SQLite and MySQL then commit."""
        if autocommit and self._has_pending_work and not self._connection.in_atomic_block:
            self.allow_commit(undo=self._roll_back_or_close)
        try:
            self._original["set_autocommit"](autocommit, *args, **kwargs)
        finally:
            if not autocommit:  # Only now: the call may have connected, and so turned it on.
                _autocommit_off.add(id(self._connection))
                self._began = next_moment()
            elif self._autocommit_follows or not in_transaction(self._connection):
                self.ended()

    def prepare_to_keep(self) -> None:
        """An ``atomic`` block's end is reported once it has turned autocommit back on.

        Before that, a query by a signal's receiver would open a new transaction.
        """
        connection = self._connection
        _autocommit_off.add(id(connection))
        follow_test_blocks(connection, self)
        if connection.atomic_blocks and not connection.atomic_blocks[0]._from_testcase:
            self._autocommit_follows = connection.commit_on_exit

    def allow_commit(self, undo: Callable[[], None]) -> None:
        try:
            guard.before_commit(self._connection)
        except BaseException:
            # Django rolls back only after a DatabaseError. After any other exception it turns
            # autocommit back on, and on SQLite and MySQL that would commit.
            undo()
            cacheops.forget_transaction(self._connection.alias)
            raise
        # Ahead of the COMMIT, which may take effect even though its reply is lost.
        guard.on_stored(self._connection, has_work=self._has_pending_work)

    def ended(self) -> None:
        self._has_pending_work = self._autocommit_follows = self.has_old_snapshot = False
        if self._connection.autocommit or self._connection.connection is None:
            _autocommit_off.discard(id(self._connection))
        guard.after_transaction(self._connection)

    def _roll_back_or_close(self) -> None:
        try:
            self.rollback()
        except Error:
            self.close()

    def _execute(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        if self._is_mysql and isinstance(sql, str) and _REPEATABLE_READ_ONCE.match(sql):
            self.has_old_snapshot = True
        if guard.is_watching():
            self._before_statement(sql)
        return execute(sql, *args)

    def _prepare_cursor(self, cursor: Any) -> Any:
        if self._is_broken_by_refusal:
            self._connection.needs_rollback = self._is_broken_by_refusal = False
        wrapper = self._original["_prepare_cursor"](cursor)
        for name in self._unseen_writes:
            if hasattr(cursor, name):
                setattr(wrapper, name, partial(self._write_by, getattr(wrapper, name)))
        return wrapper

    def _write_by(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if guard.is_watching():
            self._before_statement(None)
        return method(*args, **kwargs)

    def _before_statement(self, sql: object) -> None:
        connection = self._connection
        follow_test_blocks(connection, self)
        is_open = in_transaction(connection)
        if connection.alias != DEFAULT_DB_ALIAS and is_plain_write(sql):
            guard.require_using(connection, self._began if is_open else inf)
        if is_open:
            guard.on_statement(connection, self._began)
            self._has_pending_work = self._has_pending_work or is_work(sql, self._is_mysql)
        elif is_work(sql, self._is_mysql):
            try:
                guard.before_write(connection)
            except LockLost:
                guard.on_undone(connection)
                # Under a TestCase, Django takes the refusal for a failure of the test's own block.
                is_in_test = connection.in_atomic_block and not connection.needs_rollback
                self._is_broken_by_refusal = is_in_test
                raise
            guard.on_stored(connection)
