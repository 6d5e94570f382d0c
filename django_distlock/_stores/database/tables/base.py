"""What the store needs of a table. Every failure is a ``LockUnavailable``."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.core.checks import CheckMessage

from django_distlock._stores.base import Chore, Handoff, Listener, OnHandoff
from django_distlock.exceptions import LockUnavailable

TIMEOUT = 5.0
SWEEP_SIZE = 400


class Stored(NamedTuple):
    version: int
    state: str


class Change(NamedTuple):
    """The first six are the table's columns."""

    key: str
    version: int  # Random, so that it is never used again.
    state: str
    listing: str
    held_until: int  # Milliseconds, as the next is.
    keep_until: int
    old_version: int  # 0 if there was no row.
    handoffs: Sequence[tuple[str, Handoff]]


class Table:
    """Any number of threads may use one at once."""

    def __init__(self) -> None:
        self.local_processes: set[str] = set()  # Their hand-offs need no message.

    def read(self, keys: Sequence[str], timeout: float) -> tuple[int, dict[str, Stored]]:
        """The time in microseconds, and those of the rows that exist, all as of one moment."""
        raise NotImplementedError

    def write(self, changes: Sequence[Change], before_us: int, timeout: float) -> Iterator[Change]:
        """Store and yield each change whose row is still as it was read, unless time is up."""
        raise NotImplementedError

    def listings(self, timeout: float) -> list[str]:
        """Those of the rows that are held."""
        raise NotImplementedError

    def sweep(self, timeout: float) -> int:
        """Delete up to ``SWEEP_SIZE`` rows that need not be kept, and return how many."""
        raise NotImplementedError

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        return NoListener(listening=False)

    def warnings(self) -> list[CheckMessage]:
        return []

    def close(self) -> None:
        """Close the connections that are not in use."""


class NoListener:
    def __init__(self, listening: bool) -> None:
        self.listening = listening

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass


def unavailable(problem: str, cause: BaseException) -> LockUnavailable:
    error = LockUnavailable(f"The database {problem}: {str(cause).strip()}")
    error.__cause__ = cause
    return error
