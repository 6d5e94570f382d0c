"""One order. The test's thread is the scheduler, and lets one caller at a time take a step."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from django_distlock._lock.stepped import SteppedLocks
from django_distlock._support.clock import monotonic
from django_distlock._support.fresh_reads import FreshReads
from django_distlock.exceptions import LockLost
from django_distlock.testing._caches import Caches
from django_distlock.testing._callers import Caller, Stage, Step, current_caller
from django_distlock.testing._databases import Databases
from django_distlock.testing._errors import RaceError
from django_distlock.testing._intercepts import intercepting

PAUSE = "pause"

# How long a step runs before the database is asked about it. Only the speed depends on these.
_FIRST_LOOK, _LAST_LOOK = 0.003, 0.05
_DEADLOCK_SEARCH = 1.0  # InnoDB shows the statements of a deadlock as waiting while it looks.


class Diverged(Exception):
    """The same choices led to other steps than before."""


@dataclass
class Turn:
    choice: str  # A caller's letter, or PAUSE.
    # What could be chosen, the default first, each with the switches that it forces.
    options: dict[str, int] = field(default_factory=dict)
    site: str = ""

    def fits(self, turn: "Turn") -> bool:
        """As a plan, which may know only its choice."""
        is_as_before = self.options in ({}, turn.options) and self.site in ("", turn.site)
        return is_as_before and self.choice == turn.choice


class Run:
    def __init__(
        self,
        functions: Sequence[Callable[[], Any]],
        databases: Databases,
        pauses: bool,
        timeout: float,
    ) -> None:
        self.turns: list[Turn] = []
        self.failure = ""
        self.error: BaseException | None = None
        self._stage = Stage(databases)
        self.steps: list[Step] = self._stage.steps
        self._callers = {
            letter: Caller(letter, function, self._stage)
            for letter, function in zip(ascii_uppercase, functions, strict=False)
        }
        self._locks = SteppedLocks(current_caller, self._stage.refuse_thread)
        self._databases, self._pauses, self._timeout = databases, pauses, timeout
        self._deadline = monotonic() + timeout
        self._paused: Caller | None = None
        self._was_contested = False

    def play(self, plan: Sequence[Turn], check: Callable[[list[Any]], object]) -> None:
        caches = Caches(self._stage)
        try:
            with self._locks.in_use(len(self._callers)), intercepting(self._stage, caches):
                try:
                    self._schedule(plan)
                    stuck = self._unfinished()
                finally:
                    self._stage.clear(list(self._callers.values()))
                self._judge(stuck, check)
        finally:
            self._databases.restore()
            caches.restore()

    def _schedule(self, plan: Sequence[Turn]) -> None:
        for caller in self._callers.values():
            caller.start()  # It runs up to its first step.
            self._settle(caller)
        last, planned = None, iter(plan)
        while self._unfinished():
            if not (options := self._options(last)):
                if not self._unstick():
                    break
                continue
            turn = self._choose(options, next(planned, None))
            self.turns.append(turn)
            if last and turn.choice == PAUSE:
                self._paused = last
                self._locks.end_leases(last)
            else:
                last = self._callers[turn.choice]
                last.go()
                self._settle(last)
        if len(self.turns) < len(plan) and not self._was_contested:
            raise Diverged(f"they end after {len(self.turns)} steps of {len(plan)}")

    def _options(self, last: Caller | None) -> dict[str, int]:
        ready = self._ready()
        if not last or not ready:
            return {caller.letter: 0 for caller in ready}
        others = [caller.letter for caller in ready if caller is not last]
        if last in ready and last.is_in_transaction("sqlite"):
            others = []
        if self.turns[-1].choice == PAUSE:
            return dict.fromkeys(others or [last.letter], 0)
        stay = {last.letter: 0} if last in ready else {}
        options = stay | dict.fromkeys(others, len(stay))
        if self._pauses and not self._paused and not last.is_done and self._locks.held_by(last):
            options[PAUSE] = 1
        return options

    def _choose(self, options: dict[str, int], planned: Turn | None) -> Turn:
        choice = planned.choice if planned and planned.choice in options else next(iter(options))
        turn = Turn(choice, options, self._callers[choice].site if choice != PAUSE else "")
        if planned and not (planned.fits(turn) or self._was_contested):
            raise Diverged(f"they differ at step {len(self.turns) + 1}")
        return turn

    def _unstick(self) -> bool:
        """Nobody can take a step. End a deadlock as the database would, or let time pass."""
        waiting = [caller for caller in self._callers.values() if caller.sending]
        if cycle := self._databases.deadlock_among([caller.sending for caller in waiting]):
            victim = [caller for caller in waiting if caller.sending in cycle][-1]
            victim.lose_deadlock()
        elif self._locks.pass_time(self._unfinished(), until=self._ready):
            return True
        if len(waiting) < 2:
            return False
        changed, patience = self._stage.changed, self._timeout if cycle else _DEADLOCK_SEARCH
        with changed:
            if not changed.wait_for(lambda: any(each.is_parked for each in waiting), patience):
                return False
        self._settle(waiting[0])
        return True

    def _settle(self, moved: Caller) -> None:
        """Return when each caller is at its next step, has ended, or waits in the database."""
        callers = sorted(self._callers.values(), key=lambda caller: caller is not moved)
        may_block = any(caller.is_in_transaction() for caller in callers[1:])
        patience = _FIRST_LOOK if may_block else _LAST_LOOK
        while True:
            is_still = self._is_still(patience)
            if self._stage.refusal:
                raise self._stage.refusal
            if monotonic() > self._deadline:
                raise self._too_slow(moved)
            if not is_still:
                patience = min(2 * patience, _LAST_LOOK)
            elif woken := [caller for caller in callers if caller.is_parked and caller.was_blocked]:
                woken[0].go()
            else:
                break
        waiting = [caller for caller in callers if caller.sending]
        for caller in waiting:
            caller.step.has_waited = True
        # Which of two waiters gets a row is up to the database, so a replay may go another way.
        self._was_contested |= len(waiting) > 1 and len(callers) > 2

    def _is_still(self, patience: float) -> bool:
        """Silence proves nothing: a caller is blocked only when its database says so."""

        def moving() -> dict[Caller, tuple[Any, Step]]:
            return {c: (c.sending, c.step) for c in self._unfinished() if not c.is_parked}

        changed = self._stage.changed
        with changed:
            changed.wait_for(lambda: all(c.was_blocked and c.sending for c in moving()), patience)
            before = moving()
        are_blocked = all(each and self._databases.is_blocked(each) for each, _ in before.values())
        with changed:
            if not are_blocked and all(caller.was_blocked for caller in before):
                changed.wait_for(lambda: moving() != before, patience)
            if not are_blocked or moving() != before:
                return False
            for caller in before:
                caller.was_blocked = True
            return True

    def _too_slow(self, moved: Caller) -> RaceError:
        caller = next((c for c in self._unfinished() if not (c.is_parked or c.was_blocked)), moved)
        return RaceError(
            f"One order took over {self._timeout:g} s, with caller {caller.letter} at "
            f"{caller.whereabouts()}. race cannot schedule code that never returns, that polls, or "
            "that waits for another caller other than by a lock or a row. If it is only slow, "
            "raise timeout=."
        )

    def _judge(self, stuck: list[Caller], check: Callable[[list[Any]], object]) -> None:
        results = []
        for caller in self._callers.values():
            if inspect.iscoroutine(caller.result):
                caller.result.close()
                raise RaceError(
                    f"Caller {caller.letter} is async, and race schedules only threads."
                )
            if caller.error and not (self._pauses and isinstance(caller.error, LockLost)):
                self.failure, self.error = f"Caller {caller.letter} raised", caller.error
                return
            results.append(caller.error or caller.result)
        if stuck:
            letters = ", ".join(caller.letter for caller in stuck)
            self.failure = f"Deadlock: all the callers that are left are stuck ({letters})."
            return
        try:
            with FreshReads():
                verdict = check(results)
                is_false = verdict is not None and not verdict
        except (KeyboardInterrupt, RaceError):
            raise
        except BaseException as error:  # pytest.fail() raises no Exception.
            self.failure, self.error = "The check failed with", error
        else:
            if inspect.iscoroutine(verdict) or inspect.isgenerator(verdict):
                verdict.close()
                raise TypeError("check must be a plain function, not async or a generator.")
            if is_false:
                self.failure = f"The check returned {verdict!r}."

    def _unfinished(self) -> list[Caller]:
        return [caller for caller in self._callers.values() if not caller.is_done]

    def _ready(self) -> list[Caller]:
        return [caller for caller in self._unfinished() if caller.is_parked and caller.is_ready()]
