"""The one owner of a process's state and threads. A forked child starts with a new one."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Runtime:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.mutex = threading.RLock()  # The parent's may have been held when it forked.
        self._parts: dict[object, Any] = {}

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, which must leave its leases, threads and connections alone."""
        return self.pid != os.getpid()

    def part(self, kind: Callable[[], T]) -> T:
        """This process's one ``kind()``, made on first use."""
        if kind not in self._parts:
            self._parts.setdefault(kind, kind())
        return self._parts[kind]  # type: ignore[no-any-return]


# By process id, since some servers fork without running Python's hooks, as uWSGI does.
_runtimes: dict[int, Runtime] = {}


def runtime() -> Runtime:
    pid = os.getpid()
    if current := _runtimes.get(pid):
        return current
    for ancestor in _runtimes.keys() - {pid}:  # A descendant could be given that id again.
        _runtimes.pop(ancestor, None)
    return _runtimes.setdefault(pid, Runtime())
