import threading
import time
from collections.abc import Iterator, Sequence

from django_distlock._stores.base import Chore, Listener, OnHandoff
from django_distlock._stores.database.tables.base import (
    SWEEP_SIZE,
    Change,
    NoListener,
    Reading,
    Stored,
    Table,
    Window,
)
from django_distlock._support.clock import Clock


class MemoryTable(Table):
    """Rows that only this process sees, for tests."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        # Fixed now, since a user's test may stop or move the time of day.
        self._epoch = time.time() - clock.now()
        self._rows: dict[str, Change] = {}
        self._mutex = threading.RLock()

    def now_us(self) -> int:
        return int((self._epoch + self._clock.now()) * 1e6)

    def read(self, keys: Sequence[str], timeout: float, meanwhile: Chore | None = None) -> Reading:
        with self._mutex:
            rows = filter(None, map(self._rows.get, keys))
            return self.now_us(), {row.key: Stored(row.version, row.state) for row in rows}

    def write(self, changes: Sequence[Change], window: Window, timeout: float) -> Iterator[Change]:
        return filter(self._swap, changes if self.now_us() <= window[1] else ())

    def listings(self, timeout: float) -> list[str]:
        now_ms = self.now_us() // 1000
        return [row.listing for row in self._rows.copy().values() if row.held_until > now_ms]

    def sweep(self, timeout: float) -> int:
        now_ms = self.now_us() // 1000
        with self._mutex:
            unused = [row.key for row in self._rows.copy().values() if row.keep_until < now_ms]
            return len([self._rows.pop(key, None) for key in unused[:SWEEP_SIZE]])

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        return NoListener(listening=True)  # Every waiter is local.

    def _swap(self, change: Change) -> bool:
        with self._mutex:
            old = self._rows.get(change.key)
            if is_current := (old.version if old else 0) == change.old_version:
                self._rows[change.key] = change
            return is_current
