"""A task's run has two leases: its own, and a place in its limit. An operator sees one thing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from django_distlock._lock import CLAIM_SUFFIX, Holder, evict, held_names, holders_of


def is_claim(held: Holder) -> bool:
    return held.kind == "task" and held.name.endswith(CLAIM_SUFFIX)


def is_run(held: Holder) -> bool:
    return held.kind == "task" and not (held.cooldown or held.rate or is_claim(held))


def is_place(held: Holder) -> bool:
    return held.kind == "counted" and bool(held.task_name)


class Runs:
    """Pairs the runs and the places among some holders."""

    def __init__(self, holders: Iterable[Holder]) -> None:
        halves: dict[object, tuple[list[Holder], list[Holder]]] = defaultdict(lambda: ([], []))
        # Direct calls have no id. Where they are nested, the order of the grants tells them apart.
        for held in sorted(filter(_is_half, holders), key=attrgetter("token")):
            call = (held.host, held.pid, held.thread, held.task_name, held.task_id)
            halves[call][is_place(held)].append(held)
        self._partners = {
            (one.name, one.token): other
            for runs, places in halves.values()
            for run, place in zip(runs, places, strict=False)
            for one, other in ((run, place), (place, run))
        }

    @classmethod
    def around(cls, holders: Sequence[Holder]) -> "Runs":
        """Asks the store for the other halves, if these holders can have any."""
        tasks = {held.task_name for held in holders if _is_half(held)}
        starts = ("task-limit:", *(f"task:{task}:" for task in tasks))
        names = [name for name in held_names() if name.startswith(starts)] if tasks else []
        names = [name for name in names if not name.endswith(CLAIM_SUFFIX)]  # One for each call.
        return cls(holders_of(names, reports=False) if names else [])

    def leases(self, held: Holder) -> list[Holder]:
        """All that one force-release of this holder evicts. A run's own comes first."""
        if not (partner := self._partners.get((held.name, held.token))):
            return [held]
        return [partner, held] if is_place(held) else [held, partner]

    def rows(self, holders: Iterable[Holder]) -> list[Holder]:
        """With each run once, by its own lease."""
        firsts = (self.leases(held)[0] for held in holders)
        return list({(held.name, held.token): held for held in firsts}.values())

    def release(self, held: Holder) -> list[Holder]:
        """Return those that were evicted. The run goes last, so an outage leaves its row."""
        return [gone for each in self.leases(held)[::-1] for gone in evict(each.name, each.token)]


def _is_half(held: Holder) -> bool:
    return is_run(held) or is_place(held)
