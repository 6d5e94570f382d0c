"""Applies operations: read their rows, change them here, and store them unless they have changed.

No row is locked from one statement to the next, so a paused client holds up nobody.
"""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice

from django_distlock._stores import operations as op
from django_distlock._stores.base import Chore, Handoff, Replies
from django_distlock._stores.database.rows import Row
from django_distlock._stores.database.steps import Step, reply_to, steps_of
from django_distlock._stores.database.sweeper import Sweeper
from django_distlock._stores.database.tables.base import TIMEOUT, Change, Table
from django_distlock._stores.database.transitions import TRANSITIONS, release
from django_distlock._support.clock import monotonic
from django_distlock.exceptions import LockUnavailable

_ROWS_AT_ONCE = 200
_PROMPT_RETRIES = 2
_LONGEST_PAUSE = 0.02

StepsByRow = dict[str, list[Step]]

_random = secrets.SystemRandom()  # Forked processes must not draw the same versions.


@dataclass(eq=False)
class Session:
    _table: Table
    _prefix: str
    _sweeper: Sweeper
    _on_handoff: Callable[[str, Handoff], None]
    _last_written: tuple[str, Row, int] | None = None  # With its key and its version.

    def run(
        self,
        operations: Sequence[op.Operation],
        timeout: float | None = None,
        meanwhile: Chore | None = None,
    ) -> Replies:
        timeout = TIMEOUT if timeout is None else min(timeout, TIMEOUT)
        plans = [steps_of(self._prefix, operation) for operation in operations]
        # A step that reads a second row must see what earlier steps wrote there.
        stages = [_by_row(list(steps)) for _, steps in groupby(chain(*plans), _is_mark)]
        try:
            try:
                self._attempt(stages, timeout)
            except LockUnavailable:
                self._attempt(stages, timeout)
        except LockUnavailable as error:
            for step in (step for stage in stages for steps in stage.values() for step in steps):
                step.reply = error
        return list(map(reply_to, operations, plans))

    def close(self) -> None:
        self._table.close()

    def _attempt(self, stages: list[StepsByRow], timeout: float) -> None:
        """Remove from the stages what has been done."""
        self._sweeper.sweep_if_due(timeout)
        for pending in stages:
            self._release_without_reading(pending, timeout)
            while pending.keys() - {""}:
                keys = list(islice(filter(None, pending), _ROWS_AT_ONCE))
                self._settle(keys, pending, timeout)
            for step in pending.get("", ()):
                listings = map(json.loads, self._table.listings(timeout))
                step.reply = [name for own, *all in listings if own == self._prefix for name in all]
            pending.clear()

    def _release_without_reading(self, pending: StepsByRow, timeout: float) -> None:
        """Most releases find the row as their grant left it, with no queue that needs the time."""
        if not self._last_written:
            return
        (key, row, version), self._last_written = self._last_written, None
        match pending.get(key):
            case [Step(op.Release(name, owner) as request) as step] if len(pending) == 1:
                lock = row.lock(name)
                if (held := lock.holders.get(owner)) and not (lock.queue or row.handoffs):
                    step.reply = release(row, request)
                    before_us = min(row.now_us + int(timeout * 1e6), held.expires_ms * 1000)
                    self._store([self._change(key, row, version)], pending, before_us, timeout)

    def _settle(self, keys: list[str], pending: StepsByRow, timeout: float) -> None:
        """Some writer wins each race for a row, and the losers start again from what it wrote."""
        give_up_at, losses = monotonic() + timeout, 0
        while True:
            self._apply({key: pending[key] for key in keys}, pending, timeout)
            if not (keys := [key for key in keys if key in pending]):
                return
            if monotonic() > give_up_at:
                raise LockUnavailable(f"The database stayed too busy for {timeout:g} s.")
            if (losses := losses + 1) > _PROMPT_RETRIES:
                time.sleep(_random.uniform(0, min(_LONGEST_PAUSE, losses / 2000)))

    def _apply(self, batch: StepsByRow, pending: StepsByRow, timeout: float) -> None:
        others = [step.also_reads for steps in batch.values() for step in steps if step.also_reads]
        now_us, stored = self._table.read([*batch, *others], timeout)

        def load(key: str) -> Row:
            return Row(stored[key].state if key in stored else None, now_us)

        changes = []
        for key, steps in batch.items():
            row = load(key)
            for step in steps:
                more = [load(step.also_reads)] if step.also_reads else []
                step.reply = TRANSITIONS[type(step.operation)](row, step.operation, *more)
            if row.changed:
                changes.append(self._change(key, row, stored[key].version if key in stored else 0))
            else:
                del pending[key]
        if changes:
            # Once we have stopped waiting for a write, it is too late for it to be stored.
            self._store(changes, pending, now_us + int(timeout * 1e6), timeout)
            if len(batch) == 1 and key not in pending:
                self._last_written = key, row, changes[0].version

    def _change(self, key: str, row: Row, old_version: int) -> Change:
        listing, held_until = row.listing(self._prefix)
        values = (row.state(), listing, held_until, row.keep_until(held_until))
        return Change(key, _random.getrandbits(62) + 1, *values, old_version, row.handoffs)

    def _store(
        self, changes: list[Change], pending: StepsByRow, before_us: int, timeout: float
    ) -> None:
        try:
            for change in self._table.write(changes, before_us, timeout):
                del pending[change.key]
                self._sweeper.note_write(is_new=not change.old_version)
                for process_id, handoff in change.handoffs:
                    self._on_handoff(process_id, handoff)
        except LockUnavailable:
            for step in (step for change in changes for step in pending.get(change.key, ())):
                step.repeated = True
            raise


def _is_mark(step: Step) -> bool:
    return isinstance(step.operation, (op.Mark, op.ReadMark))


def _by_row(steps: list[Step]) -> StepsByRow:
    by_row: StepsByRow = {}
    for step in steps:
        by_row.setdefault(step.key, []).append(step)
    return by_row
