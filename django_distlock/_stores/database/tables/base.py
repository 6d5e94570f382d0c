"""What the store needs of a table. Every failure is a ``LockUnavailable``."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from django.core.checks import CheckMessage

from django_distlock._stores.base import Chore, Handoff, Listener, OnHandoff
from django_distlock.exceptions import LockUnavailable

TIMEOUT = 5.0
SWEEP_SIZE = 400
SMALL_STATE = 16_000  # In characters.

# In place of a version. An idle row has nothing but a token from before the change's time.
ABSENT, IDLE_OR_ABSENT, IDLE = 0, -1, -2

Window = tuple[int, int]  # The first and last microsecond in which a write may be stored.


class Stored(NamedTuple):
    version: int
    state: str


Reading = tuple[int, dict[str, Stored]]  # The time in microseconds, and the rows that exist.


class Change(NamedTuple):
    """The first six are the table's columns."""

    key: str
    version: int  # Counted from a random start, so that it is never used again.
    state: str
    listing: str
    held_until: int  # Milliseconds, as the next is.
    keep_until: int
    old_version: int
    now_us: int
    handoffs: Sequence[tuple[str, Handoff]]

    @property
    def may_be_new(self) -> bool:
        return self.old_version in (ABSENT, IDLE_OR_ABSENT)


class Table:
    """Any number of threads may use one at once."""

    # Whether it refuses a write that hands a whole lease to a process which is not listening.
    knows_who_listens = False
    only_offers = False  # True once it has found that it may not ask.

    def __init__(self) -> None:
        self.local_processes: set[str] = set()  # Their hand-offs need no message.

    def read(self, keys: Sequence[str], timeout: float, meanwhile: Chore | None = None) -> Reading:
        """All as of one moment. ``meanwhile`` may be called before the reply is read."""
        raise NotImplementedError

    def guess_time(self) -> int | None:
        """In microseconds, and a little behind. None if it cannot tell, or a read costs nothing."""
        return None

    def write(self, changes: Sequence[Change], window: Window, timeout: float) -> Iterator[Change]:
        """Store and yield each change whose row is still as it was read, unless time is up."""
        raise NotImplementedError

    def write_or_read(
        self, change: Change, window: Window, timeout: float
    ) -> tuple[Iterable[Change], Reading | None]:
        """As ``write``, and perhaps with the row that was in the way."""
        return self.write([change], window, timeout), None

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
