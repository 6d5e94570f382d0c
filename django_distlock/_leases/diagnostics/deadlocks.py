"""Finds deadlocks in what holders have reported of their waits.

A holder counts only while its report names a place in a queue. Every other holder is taken to be
at work, and to leave in time. Each process judges only its own waiters, and all by one rule: a
waiter gives way if it would be in a cycle even after every younger one had given way.
"""

from collections import defaultdict, deque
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
    suspects = _stuck(view, _waiters_in(view)).keys() & owners
    for before in earlier if suspects else ():
        steady = _steady_part(before, view)
        stuck = _stuck(steady, _waiters_in(steady))
        waiters = [stuck[owner].waiter for owner in suspects if owner in stuck]
        # Youngest first, so that each step only has to free more of those that are left.
        for waiter in sorted(waiters, key=_age, reverse=True):
            if waiter.owner in stuck:
                elders = [
                    each.waiter for each in stuck.values() if _age(each.waiter) <= _age(waiter)
                ]
                stuck = _stuck(steady, elders)
                if waiter.owner not in found and (error := _deadlock_of(waiter, stuck)):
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


def _waiters_in(view: View) -> list[QueuedCaller]:
    return [waiter for contest in view.values() for waiter in contest.queue]


def _stuck(view: View, waiters: list[QueuedCaller]) -> dict[str, _Obstacle]:
    """Suppose that these are stuck, then free whoever could enter, until nobody else could."""
    owners, held_by = {waiter.owner for waiter in waiters}, defaultdict(list)
    for name, contest in view.items():
        for held in contest.holders:
            held_by[held._waiting_as].append(name)
    stuck, changed = {}, set(view)
    while changed:
        holders, queue = view[changed.pop()]
        staying, refused = [held for held in holders if held._waiting_as in owners], None
        for waiter in queue:
            # The queue is fair, so nobody passes a waiter for whom there is no room.
            if staying and not (refused or _has_room(waiter, staying)):
                refused = waiter
            if refused:
                stuck[waiter.owner] = _Obstacle(waiter, staying, refused)
            elif waiter.owner in owners:
                owners.remove(waiter.owner)
                changed.update(held_by[waiter.owner])
    return {owner: obstacle for owner, obstacle in stuck.items() if owner in owners}


def _age(waiter: QueuedCaller) -> tuple[int, str]:
    return waiter.since_ms, waiter.owner


def _has_room(waiter: QueuedCaller, holders: list[Holder]) -> bool:
    return holders[0].kind == waiter.kind and len(holders) < (waiter.limit or inf)


def _deadlock_of(waiter: QueuedCaller, stuck: dict[str, _Obstacle]) -> LockDeadlock | None:
    """With the shortest cycle. One that merely waits behind a deadlock is in none."""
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
