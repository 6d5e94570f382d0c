"""Searches the orders in which callers' steps can interleave, as CHESS does.

Nothing is saved between two orders. Each runs from the start, repeats some of an earlier one's
choices, makes one other choice, and then forces no more switches.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from string import ascii_uppercase
from typing import Any

from django.db import connections

from django_distlock.testing._databases import Databases
from django_distlock.testing._errors import RaceError
from django_distlock.testing._run import Diverged, Run, Turn
from django_distlock.testing._story import parse_order, story_of

# A cache that fills, such as that of content types, takes a query out of all later orders.
_FRESH_STARTS = 5
_ADVICE = (
    "Something other than the database, the locks and Django's caches outlives an order, such as a "
    "client's cookies, the mail outbox or a model instance. Make it inside the caller, or put it "
    "back in reset=."
)


def race(
    *callers: Callable[[], Any],
    check: Callable[[list[Any]], object],
    reset: Callable[[], object] | None = None,
    switches: int = 2,
    pauses: bool = False,
    max_orders: int = 1000,
    order: str | None = None,
    timeout: float = 20,
) -> int:
    """Run the callers in each order that their steps can take, and return how many there were.

    A step is an SQL statement, a commit, a call to a Django cache, or taking or freeing a lock.
    After each order, the database and the caches are put back, and the locks are emptied.

    Args:
        callers: Two or more functions that take no arguments.
        check: Gets a list of what they returned, after each order, and asserts what must hold.
        reset: Puts back anything else that the callers change, after each order.
        switches: How often in one order a caller that could go on must give way.
        pauses: One of those switches may last until the caller's leases end. ``LockLost`` is
            then its result.
        max_orders: The most orders to try.
        order: Try only this one, as a failure gave it.
        timeout: The seconds that one order may take.

    Raises:
        AssertionError: In some order the check failed, a caller raised, or all were stuck.
        RaceError: There is no verdict, as with too many orders or code that cannot be scheduled.
    """
    __tracebackhide__ = True
    if not 2 <= len(callers) <= len(ascii_uppercase):
        raise TypeError(f"race takes 2 to {len(ascii_uppercase)} callers, not {len(callers)}.")
    for function in (*callers, check, reset or check):
        if not callable(function):
            raise TypeError(f"race takes functions, not {function!r}. Put `lambda:` before a call.")
    if switches < pauses or max_orders < 1 or timeout <= 0:
        raise ValueError(
            "switches must be 0 or more, or 1 or more with pauses=True. "
            "max_orders and timeout must be positive."
        )
    plan = None if order is None else parse_order(order, len(callers))
    for connection in connections.all(initialized_only=True):
        if connection.connection and (connection.in_atomic_block or not connection.autocommit):
            raise RaceError(
                f"race needs real commits, but {connection.alias!r} is in a transaction, as it is "
                "in a TestCase. Use a TransactionTestCase, or pytest-django's transactional_db."
            )

    with closing(Databases()) as databases:
        search = _Search(callers, check, reset, pauses, timeout, databases)
        for _ in range(_FRESH_STARTS):
            try:
                tried, failed = search.only(plan) if plan else search.all(switches, max_orders)
                break
            except Diverged as error:
                divergence = error
        else:
            advice = "The code has changed since, so leave it out." if plan else _ADVICE
            subject = "order= does not fit" if plan else "The callers do not repeat their steps"
            raise RaceError(f"{subject}: {divergence}. {advice}")
    if failed:
        raise AssertionError(story_of(failed)) from failed.error
    return tried


@dataclass
class _Search:
    callers: Sequence[Callable[[], Any]]
    check: Callable[[list[Any]], object]
    reset: Callable[[], object] | None
    pauses: bool
    timeout: float
    databases: Databases

    def only(self, plan: Sequence[Turn]) -> tuple[int, Run | None]:
        run = self._play(plan)
        return 1, run if run.failure else None

    def all(self, switches: int, max_orders: int) -> tuple[int, Run | None]:
        """How many orders were tried, and the one that failed, if any."""
        serials, tried = count(1), 0
        plans: list[tuple[int, int, list[Turn]]] = [(0, 0, [])]
        idle = set(ascii_uppercase[: len(self.callers)])
        while plans:
            if tried == max_orders:
                raise RaceError(
                    f"The first {max_orders:,} orders passed, but there are more. Raise "
                    "max_orders, lower switches, or move set-up out of the callers."
                )
            forced, _, plan = heappop(plans)
            run, tried = self._play(plan), tried + 1
            if run.failure:
                return tried, self._confirmed(run, is_first=tried == 1)
            idle -= {step.caller for step in run.steps}
            for position, turn in enumerate(run.turns[len(plan) :], len(plan)):
                for choice, cost in list(turn.options.items())[1:]:
                    if forced + cost <= switches:
                        branch = [*run.turns[:position], Turn(choice, turn.options)]
                        heappush(plans, (forced + cost, next(serials), branch))
        if idle:
            raise RaceError(
                f"Caller {min(idle)} used no database, cache or lock, so nothing raced with it. It "
                "may have returned a function or a lazy queryset, or only queued a task."
            )
        return tried, None

    def _confirmed(self, failed: Run, is_first: bool) -> Run:
        """Blame the order only if it can be replayed, and the first one still passes."""
        self._play(failed.turns)
        if not is_first and (first := self._play([])).failure:
            message = f"The first order passed, but fails when it is run again. {_ADVICE}"
            raise RaceError(f"{message}\n\n{first.failure}") from first.error
        return failed

    def _play(self, plan: Sequence[Turn]) -> Run:
        run = Run(self.callers, self.databases, self.pauses, self.timeout)
        try:
            run.play(plan, self.check)
        finally:
            if self.reset:
                self.reset()
        return run
