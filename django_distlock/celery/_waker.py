"""Sends waiting calls back to the broker when their turn has come.

Whoever frees a lock or parks a call looks at the head of the line. What they miss, by dying or
through an outage, is found by the sweep that runs in every worker.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django_distlock._lock import Holder, holders_of
from django_distlock._tasks.messages import Message
from django_distlock._tasks.paces import Pace, Turn
from django_distlock._tasks.store import mark, marks
from django_distlock.celery import _backlog, _copies
from django_distlock.celery._backlog import NoBacklog, Waiting
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

# Begins the ticket of a call that has not waited for a lock, and so must not pass those that do.
OUT_OF_TURN = "~"

_PAGE = 20
_NEXT_LOOK = 0.2  # At a rate whose next calls are all on their way to a worker.
_LONGEST_NAP = 20.0  # Until a sweep has come by.
_FLAG_LIFE = 60.0  # Several sweeps, each of which sets it again.


def flag(names: Iterable[str], life: float = _FLAG_LIFE) -> None:
    """Note that calls wait for these locks. Without that, a run leaves the database alone."""
    mark(names, "backlog", "waiting", life)


def is_flagged(*names: str) -> bool:
    return any(marks(names, "backlog"))


@dataclass(frozen=True)
class Waker:
    app: Any
    lease: float
    memory: float  # For how long a copy of a message may still turn up.
    wake_later: Callable[..., None]  # See ``Sweep.wake_later``.

    def make_way(self, line: str, run: str, *, has_waited: bool, has_other_lines: bool) -> None:
        """For whatever became of a call, as it may have stood in another's way."""
        with leaving_failure_to_the_sweep(line):
            if has_waited or is_flagged(*{line, run}):
                self.wake(line)
                if line != run or has_other_lines:  # Twins may come under different limits.
                    for other in set(_backlog.lines_of_twins(run)) - {line}:
                        self.wake(other)

    def discard(self, key: str, ticket: str) -> None:
        """A woken call has been revoked, or has failed before its start."""
        with leaving_failure_to_the_sweep(key):
            line = _backlog.line_of(key)
            if line and _backlog.take(key, ticket, ticket, self.memory):
                self.wake(line)

    def wake(self, line: str) -> None:
        if line.startswith(_backlog.OUTBOX):  # Its calls do not wait for each other.
            return
        is_burst = line.startswith(_backlog.BURST)
        choose, prefix = (self._ended_burst, OUT_OF_TURN) if is_burst else (self._with_room, "")
        with leaving_failure_to_the_sweep(line):
            while not all(self._send(call, prefix) for call in choose(line)):
                pass

    def _ended_burst(self, line: str) -> Iterator[Waiting]:
        """It stays open while a twin runs or waits, so that bursts do not pile up behind them."""
        for call in _backlog.first_in(line, 1):
            if not call.wakings and call.due_in > 0:
                self.wake_later(line, call.due_in)
                return
            flag([call.run])
            self._wake_after_cooldown(line, holders := holders_of([call.run]))
            if not holders and _backlog.lines_of_twins(call.run) == [line]:
                yield call

    def _with_room(self, line: str) -> Iterator[Waiting]:
        """The calls that could start now, counting those that are on their way to a worker."""
        page = _backlog.first_in(line, _PAGE)
        holders = holders_of([line]) if page else []
        if page and page[0].run == line:  # No limit, so all of them are twins.
            self._wake_after_cooldown(line, holders)
            if not holders:
                yield page[0]
            return
        taken, entering = len(holders), {holder.task_id for holder in holders}
        # A call that waits for its twin or for its rate holds up no others.
        passed: set[str] = set()
        full_rates: set[str] = set()
        while page:
            twins = holders_of({call.run for call in page} - passed)
            self._wake_after_cooldown(line, twins)
            passed |= {holder.name for holder in twins}
            for call in page:
                if not (call.run in passed or call.task_id in entering or call.rate in full_rates):
                    if taken >= max(call.limit, 1):
                        if call.rate.endswith(line):  # No run's end need come before more room.
                            self.wake_later(line, _NEXT_LOOK, shared_as=line)
                        return
                    if self._has_room_under_rate(line, call):
                        taken += 1
                        yield call
                    elif call.rate.endswith(line):
                        return
                    else:
                        full_rates.add(call.rate)
                passed.add(call.run)
            page = _next_page(line, page, passed, full_rates) if len(page) >= _PAGE else []

    def _has_room_under_rate(self, line: str, call: Waiting) -> bool:
        """The call queues in the store, so that lines which share a rate take turns."""
        if not call.rate or call.due_in > 0:
            return True
        pace = Pace.from_text(call.rate)
        if rules := getattr(self.app.tasks.get(call.task_name), "_rules", None):
            if not rules.rate:  # A deploy may have changed it since the call was stored.
                return True
            pace = pace._replace(rate=rules.rate.rate)
        if room_in := Turn(pace, call.task_name, call.key).queue(_LONGEST_NAP):
            self.wake_later(line, room_in, shared_as=call.key)
        return not room_in

    def _wake_after_cooldown(self, line: str, holders: list[Holder]) -> None:
        """Nobody releases a cool-down, so its end would go unnoticed until the next sweep."""
        if ends := [holder.expires_in for holder in holders if holder.cooldown]:
            self.wake_later(line, min(ends))

    def _send(self, call: Waiting, prefix: str) -> bool:
        """False if the line has changed instead, and must be read again."""
        if call.due_in > 0:
            return True
        if not (row := _backlog.begin_waking(call.key, call.wakings, self.lease)):
            return not prefix  # A burst may have been put off.
        try:
            _copies.send_ticketed(self.app, row, prefix + _backlog.new_ticket())
        except _copies.Unsendable as error:
            fail(self.app, row, error, self.memory)
            return False
        except BaseException:
            _backlog.undo_waking(call.key, call.wakings)
            raise
        return True


def _next_page(line: str, page: list[Waiting], runs: set[str], rates: set[str]) -> list[Waiting]:
    """Without those runs and rates. However many calls they have, few rows are read if possible."""
    if rates and rates.issuperset(_backlog.rates_in(line, len(rates) + 1)):
        return []
    if len({call.run for call in page}) < len(page):
        most = len(runs) + 5
        if len(all_runs := _backlog.runs_in(line, most)) < most:
            others = set(all_runs) - runs
            return sorted(call for run in others for call in _backlog.first_in(line, 1, run=run))
    return _backlog.first_in(line, _PAGE, page[-1].id, but_runs=runs, but_rates=rates)


def fail(app: Any, row: Any, error: _copies.Unsendable, memory: float) -> None:
    """End a call that can never be sent, as if its body had raised the cause."""
    Message(row.run, row.identity).drop_claim()  # First: once the row has ended, nobody would.
    logger.error("%s[%r] is dropped: %s", row.task_name, row.task_id, error)
    context, backend = None, getattr(app.tasks.get(row.task_name), "backend", app.backend)
    with suppress(_copies.Unsendable):
        call = _copies.read(app, row)
        context, memory = _copies.context_of(call), memory + call.eta_in
    backend.mark_as_failure(row.task_id, error.__cause__, request=context)
    _backlog.take(row.key, "", "failed", memory)


@contextmanager
def leaving_failure_to_the_sweep(line: str) -> Iterator[None]:
    try:
        yield
    except (NoBacklog, LockUnavailable) as error:
        logger.debug("Calls that wait for %r were not looked at. %s", line, error)
    except Exception as error:  # Brokers have no common error, and the run's result must stand.
        logger.warning("A call that waits for %r could not be sent, and stays: %r", line, error)
