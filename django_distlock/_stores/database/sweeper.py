from math import inf

from django_distlock._stores.database.tables.base import SWEEP_SIZE, Table
from django_distlock._support.clock import monotonic

_INTERVAL = 60.0
_NEW_ROWS_PER_SWEEP = SWEEP_SIZE // 4  # So that sweeping outruns any rate of new names.


class Sweeper:
    """Has those who write rows delete the rows of names that are no longer used."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._swept_at = -inf
        self._new_rows = 0
        self._has_written = False

    def note_write(self, *, may_be_new: bool) -> None:
        self._new_rows += may_be_new
        self._has_written = True

    def sweep_if_due(self, timeout: float) -> None:
        is_late = self._has_written and monotonic() - self._swept_at > _INTERVAL
        if is_late or self._new_rows >= _NEW_ROWS_PER_SWEEP:
            self._swept_at, self._has_written = monotonic(), False
            self._new_rows = max(0, self._new_rows - _NEW_ROWS_PER_SWEEP)
            if self._table.sweep(timeout) == SWEEP_SIZE:
                self._swept_at = -inf  # There are more.
