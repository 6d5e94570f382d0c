"""Applies operations: read their rows, change them here, and store them unless they have changed.

No row is locked from one statement to the next, so a paused client holds up nobody.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, groupby, islice
from operator import attrgetter

from django_distlock._stores import operations as op
from django_distlock._stores.base import Chore, Handoff, Replies
from django_distlock._stores.database.backlog import Backlog
from django_distlock._stores.database.guesses import Guesser
from django_distlock._stores.database.queueing import STAND_IN
from django_distlock._stores.database.rows import Row, backlog_key
from django_distlock._stores.database.steps import Step, reply_to, steps_of
from django_distlock._stores.database.sweeper import Sweeper
from django_distlock._stores.database.tables.base import (
    ABSENT,
    TIMEOUT,
    Change,
    Reading,
    Table,
    Window,
)
from django_distlock._stores.database.transitions import TRANSITIONS, list_waiters
from django_distlock._stores.records import QueuedCaller, StoredWaiter
from django_distlock._support.clock import monotonic
from django_distlock.exceptions import LockUnavailable

_ROWS_AT_ONCE = 200
_STEPS_AT_ONCE = 20  # On one row. More take so long that other writers would win every race.
_PROMPT_RETRIES = 2
_LONGEST_PAUSE = 0.02

StepsByRow = dict[str, list[Step]]

_random = secrets.SystemRandom()  # Forked processes must not draw the same versions.
_queue_of = attrgetter("queue")


@dataclass(eq=False)
class Session:
    _table: Table
    _prefix: str
    _sweeper: Sweeper
    _backlog: Backlog
    _guesser: Guesser
    _on_handoff: Callable[[str, Handoff], None]
    _meanwhile: Chore | None = None  # For the first read to call.
    _versions: Iterator[int] = field(default_factory=lambda: count(_random.getrandbits(62) + 1))

    def run(
        self,
        operations: Sequence[op.Operation],
        timeout: float | None = None,
        meanwhile: Chore | None = None,
    ) -> Replies:
        timeout = TIMEOUT if timeout is None else min(timeout, TIMEOUT)
        self._meanwhile = meanwhile
        self._backlog.note_leavers(operations)
        plans = [steps_of(self._prefix, operation) for operation in operations]
        stages = _stages_of(list(chain(*plans)))
        try:
            try:
                self._attempt(stages, timeout)
            except LockUnavailable:
                self._attempt(stages, timeout)
        except LockUnavailable as error:
            for step in (step for stage in stages for steps in stage.values() for step in steps):
                step.reply = error
        else:
            for operation in operations:
                if isinstance(operation, op.CheckIn):
                    self._show_backlog(operation.name, timeout)
        finally:
            self._meanwhile = None
        return list(map(reply_to, operations, plans))

    def close(self) -> None:
        self._table.close()

    def _attempt(self, stages: list[StepsByRow], timeout: float) -> None:
        """Remove from the stages what has been done."""
        self._sweeper.sweep_if_due(timeout)
        for pending in stages:
            reading = self._try_a_guess(pending, timeout) if len(pending) == 1 else None
            if not pending:
                continue
            while pending.keys() - {""}:
                keys = list(islice(filter(None, pending), _ROWS_AT_ONCE))
                self._settle(keys, pending, reading, timeout)
            for step in pending.get("", ()):
                listings = map(json.loads, self._table.listings(timeout))
                step.reply = [name for own, *all in listings if own == self._prefix for name in all]
            pending.clear()

    def _try_a_guess(self, pending: StepsByRow, timeout: float) -> Reading | None:
        ((key, steps),) = pending.items()
        if not (guess := self._guesser.guess(key, steps)):
            return None
        guess.row.only_offers = self._table.only_offers
        self._transition(guess.row, steps[0])
        if not guess.row.changed:  # Only a write would show that the guess was right.
            return None
        change = self._change(key, guess.row, guess.version)
        return self._store([change], {key: guess.row}, pending, guess.window, timeout)

    def _settle(
        self, keys: list[str], pending: StepsByRow, reading: Reading | None, timeout: float
    ) -> None:
        """Some writer wins each race for a row, and the losers start again from what it wrote."""
        give_up_at, losses = monotonic() + timeout, 0
        while True:
            reading = reading or self._read(keys, pending, timeout)
            # What looks like lost races may be the refusal of a whole lease to a dead waiter.
            only_offers = self._table.only_offers or losses > _PROMPT_RETRIES
            reading = self._apply(keys, pending, reading, timeout, only_offers)
            if not (keys := [key for key in keys if key in pending]):
                return
            if monotonic() > give_up_at:
                raise LockUnavailable(f"The database stayed too busy for {timeout:g} s.")
            if (losses := losses + 1) > _PROMPT_RETRIES:
                reading = None
                time.sleep(_random.uniform(0, min(_LONGEST_PAUSE, losses / 2000)))

    def _read(self, keys: list[str], pending: StepsByRow, timeout: float) -> Reading:
        others = [step.also_reads for key in keys for step in pending[key] if step.also_reads]
        meanwhile, self._meanwhile = self._meanwhile, None
        return self._table.read([*keys, *others], timeout, meanwhile)

    def _apply(
        self,
        keys: list[str],
        pending: StepsByRow,
        reading: Reading,
        timeout: float,
        only_offers: bool,
    ) -> Reading | None:
        now_us, stored = reading

        def load(key: str) -> Row:
            return Row(stored[key].state if key in stored else None, now_us)

        changes, rows = [], {}
        for key in keys:
            row = rows[key] = load(key)
            row.only_offers = only_offers
            if len(pending[key]) > 1:
                self._backlog.start_over(pending[key])
            for step in pending[key]:
                self._transition(row, step, *([load(step.also_reads)] if step.also_reads else []))
                if isinstance(step.operation, op.ListWaiters):
                    step.reply = self._with_backlogs(row, step.reply, timeout)
            if row.changed:
                version = stored[key].version if key in stored else ABSENT
                changes.append(self._change(key, row, version))
            else:
                del pending[key]
        # Once we have stopped waiting for a write, it is too late for it to be stored.
        window = (0, now_us + int(timeout * 1e6))
        return self._store(changes, rows, pending, window, timeout) if changes else None

    def _transition(self, row: Row, step: Step, *more: Row) -> None:
        if isinstance(request := step.operation, (op.Acquire, op.CheckIn, op.Release)):
            step.reply = self._backlog.apply(row, request)
        else:
            step.reply = TRANSITIONS[type(request)](row, request, *more)

    def _change(self, key: str, row: Row, old_version: int) -> Change:
        listing, held_until = row.listing(self._prefix)
        values = (row.state(), listing, held_until, row.keep_until(held_until))
        return Change(key, next(self._versions), *values, old_version, row.now_us, row.handoffs)

    def _store(
        self,
        changes: list[Change],
        rows: dict[str, Row],
        pending: StepsByRow,
        window: Window,
        timeout: float,
    ) -> Reading | None:
        """Return the row that was in the way, if the database has told it."""
        first, outcome = changes[0], None
        try:
            if len(changes) == 1 and _is_contended(rows[first.key], pending[first.key]):
                stored, outcome = self._table.write_or_read(first, window, timeout)
            else:
                stored = self._table.write(changes, window, timeout)
            for change in stored:
                del pending[change.key]
                self._note_stored(change, rows[change.key])
        except LockUnavailable:
            for step in (step for change in changes for step in pending.get(change.key, ())):
                step.repeated = True
            raise
        return outcome

    def _note_stored(self, change: Change, row: Row) -> None:
        self._guesser.note(change)
        self._backlog.note_stored(row)
        self._sweeper.note_write(may_be_new=change.may_be_new)
        for process_id, handoff in change.handoffs:
            self._on_handoff(process_id, handoff)

    def _show_backlog(self, name: str, timeout: float) -> None:
        """In a row of its own, which only listings read."""
        if not (places := self._backlog.due_for_listing(name)):
            return
        key = backlog_key(self._prefix, name, self._backlog.process_id)
        with suppress(LockUnavailable):
            now_us, stored = self._table.read([key], timeout)
            row = Row(None, now_us)
            row.lock(name).queue = {o: StoredWaiter(row.now_ms, *p[1:]) for o, p in places.items()}
            change = self._change(key, row, stored[key].version if stored else ABSENT)
            list(self._table.write([change], (0, now_us + int(timeout * 1e6)), timeout))

    def _with_backlogs(
        self, row: Row, queue: list[QueuedCaller], timeout: float
    ) -> list[QueuedCaller]:
        """Replace each stand-in with those that it stands for."""
        if not (stand_ins := [each for each in queue if each.owner.startswith(STAND_IN)]):
            return queue
        lock, queue = row.lock(queue[0].name), [each for each in queue if each not in stand_ins]
        since = {
            backlog_key(self._prefix, lock.name, each.owner.removeprefix(STAND_IN)): each.since_ms
            for each in stand_ins
        }
        now_us, stored = self._table.read(list(since), timeout)
        for key, (_, state) in stored.items():
            for each in list_waiters(Row(state, now_us), op.ListWaiters(lock.name)):
                has_moved_up = each.owner in lock.queue or each.owner in lock.holders
                if each.since_ms >= since[key] and not has_moved_up:
                    queue.append(each)
        return sorted(queue, key=attrgetter("since_ms"))


def _is_contended(row: Row, steps: list[Step]) -> bool:
    """And the steps can go by a row that is a little older than its time, as their write tells."""
    has_waiters = bool(row.handoffs) or any(map(_queue_of, row.locks.values()))
    return has_waiters and all(isinstance(s.operation, (op.Acquire, op.Release)) for s in steps)


def _is_mark(step: Step) -> bool:
    return isinstance(step.operation, (op.Mark, op.ReadMark))


def _stages_of(steps: list[Step]) -> list[StepsByRow]:
    if len(steps) == 1:
        return [{steps[0].key: steps}]
    # A step that reads a second row must see what earlier steps wrote there.
    return [stage for _, group in groupby(steps, _is_mark) for stage in _few_on_each_row(group)]


def _few_on_each_row(steps: Iterable[Step]) -> Iterable[StepsByRow]:
    stages: dict[int, StepsByRow] = {}
    counts: dict[str, int] = {}
    for step in steps:
        counts[step.key] = position = counts.get(step.key, -1) + 1
        stages.setdefault(position // _STEPS_AT_ONCE, {}).setdefault(step.key, []).append(step)
    return stages.values()
