"""Finds deadlocks in what holders have reported of their waits.

A holder counts only while its report names a place in a queue. Every other holder is taken to be
at work, and to leave in time. Each process judges only its own waiters, and all by one rule: a
waiter gives way if it would be in a cycle even after every younger one had given way.
"""

from collections import deque
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from django_distlock._stores.records import Holder, QueuedCaller
from django_distlock.exceptions import LockDeadlock


class Contest(NamedTuple):
    """A lock's queue, and those of its holders that are in a queue themselves."""

    holders: list[Holder]
    queue: list[QueuedCaller]


View = dict[str, Contest]  # By name.


class _Obstacle(NamedTuple):
    waiter: QueuedCaller
    holders: list[Holder]
    refused: QueuedCaller  # The first in the queue for whom they leave no room.


def confirmed_deadlocks(
    view: View, earlier: Iterable[View], owners: Iterable[str]
) -> dict[str, LockDeadlock]:
    """The errors of those waiters, by owner, that are to give way.

    A view is read piece by piece, and may show a cycle that never was. So only what an earlier
    view showed too is believed, and only of waiters that have checked in since.
    """
    found: dict[str, LockDeadlock] = {}
    stuck = _stuck(view)
    if suspects := [stuck[owner].waiter for owner in owners if owner in stuck]:
        for before in earlier:
            steady = _steady_part(before, view)
            for waiter in suspects:
                if waiter.owner not in found and (error := _deadlock_of(waiter, steady)):
                    found[waiter.owner] = error
    return found


def _steady_part(before: View, after: View) -> View:
    steady = {}
    for name in before.keys() & after.keys():
        holds = {(held.token, held._waiting_as) for held in before[name].holders}
        seen = {(each.owner, each.since_ms): each.seen_ms for each in before[name].queue}
        holders, queue = after[name]
        steady[name] = Contest(
            [held for held in holders if (held.token, held._waiting_as) in holds],
            [each for each in queue if each.seen_ms > seen.get((each.owner, each.since_ms), inf)],
        )
    return steady


def _stuck(view: View, youngest: QueuedCaller | None = None) -> dict[str, _Obstacle]:
    """Suppose that all are stuck, then free whoever could enter, until nobody else could."""
    waiters = (waiter for contest in view.values() for waiter in contest.queue)
    owners = {each.owner for each in waiters if not youngest or _age(each) <= _age(youngest)}
    while True:
        stuck = {}
        for holders, queue in view.values():
            staying, refused = [held for held in holders if held._waiting_as in owners], None
            for waiter in queue if staying else ():
                # The queue is fair, so nobody passes a waiter for whom there is no room.
                refused = refused or (None if _has_room(waiter, staying) else waiter)
                if refused and waiter.owner in owners:
                    stuck[waiter.owner] = _Obstacle(waiter, staying, refused)
        if len(stuck) == len(owners):
            return stuck
        owners = set(stuck)


def _age(waiter: QueuedCaller) -> tuple[int, str]:
    return waiter.since_ms, waiter.owner


def _has_room(waiter: QueuedCaller, holders: list[Holder]) -> bool:
    return holders[0].kind == waiter.kind and len(holders) < (waiter.limit or inf)


def _deadlock_of(waiter: QueuedCaller, view: View) -> LockDeadlock | None:
    """With the shortest cycle. One that merely waits behind a deadlock is in none."""
    stuck = _stuck(view, youngest=waiter)
    paths: deque[tuple[str, list[tuple[str, str]]]] = deque([(waiter.owner, [])])
    reached = {waiter.owner}
    while paths and waiter.owner in stuck:
        owner, path = paths.popleft()
        obstacle = stuck[owner]
        for held in obstacle.holders:
            cycle = [*path, (held.name, _describe(held, obstacle))]
            if held._waiting_as == waiter.owner:
                return LockDeadlock(*cycle[0], cycle)
            if held._waiting_as not in reached:
                reached.add(held._waiting_as)
                paths.append((held._waiting_as, cycle))
    return None


def _describe(held: Holder, obstacle: _Obstacle) -> str:
    if _has_room(obstacle.waiter, obstacle.holders):
        return f"{held.describe()} (with {obstacle.refused.describe()} ahead in its queue)"
    return held.describe()
