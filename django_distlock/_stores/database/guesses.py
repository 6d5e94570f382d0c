"""Saves the read before a grant or a release, by guessing the row and the time.

The write checks both, so a wrong guess only costs a statement.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django_distlock._stores import operations as op
from django_distlock._stores.database.backlog import Backlog
from django_distlock._stores.database.queueing import is_alive
from django_distlock._stores.database.rows import Row, has_locks
from django_distlock._stores.database.steps import Step
from django_distlock._stores.database.tables.base import (
    IDLE,
    IDLE_OR_ABSENT,
    SMALL_STATE,
    Change,
    Table,
    Window,
)

_MOST_ROWS = 1000
_MOST_LAG_US = 250_000
# A lease that is dated early ends early. Its holder allows twice this share: see deadline_of.
_LAG_PER_LEASE = 1 / 2000
_LEAST_LAG_US = 1000  # Less is seldom met.


class Guess(NamedTuple):
    row: Row
    version: int
    window: Window


class Guesser:
    def __init__(self, table: Table, backlog: Backlog) -> None:
        self._table = table
        self._backlog = backlog
        self._last_written: dict[str, Change] = {}

    def note(self, change: Change) -> None:
        if len(self._last_written) >= _MOST_ROWS:
            self._last_written.clear()
        if len(change.state) < SMALL_STATE:
            self._last_written[change.key] = change
        else:
            self._last_written.pop(change.key, None)

    def guess(self, key: str, steps: Sequence[Step]) -> Guess | None:
        request, now_us = steps[0].operation, self._table.guess_time()
        if len(steps) > 1 or now_us is None or not isinstance(request, (op.Acquire, op.Release)):
            return None
        last = self._last_written.get(key)
        state = last.state if last and has_locks(last.state) else None
        row = Row(state, now_us)
        lock = row.lock(request.name)
        if isinstance(request, op.Release):
            if not (last and (held := lock.holders.get(request.owner))):
                return None
            latest_us = min(now_us + _MOST_LAG_US, held.expires_ms * 1000 - 1)
            return Guess(row, last.version, (now_us, latest_us))
        lag_us = min(_MOST_LAG_US, int(request.lease * 1e6 * _LAG_PER_LEASE))
        if lag_us < _LEAST_LAG_US or request.owner in lock.queue:  # An offer has changed the row.
            return None
        window = (now_us, now_us + lag_us)
        if request.owner not in lock.holders and self._backlog.is_crowded(lock):
            return None  # A crowd is ordered by its times of arrival, so those must be exact.
        if last and state:
            if lock.holders or any(is_alive(row, place) for place in lock.queue.values()):
                return Guess(row, last.version, window)
            row = Row(None, now_us)
        exists = last and row.now_ms < last.keep_until  # An update costs less than an upsert.
        return Guess(row, IDLE if exists else IDLE_OR_ABSENT, window)
