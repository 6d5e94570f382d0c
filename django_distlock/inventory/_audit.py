"""Recompute the counters from the log."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from django.db.models import BigIntegerField, Case, F, Q, Sum, When

from django_distlock.inventory import _sql
from django_distlock.inventory.models import COUNTERS, Inventory


@dataclass(frozen=True)
class Drift:
    """A counter that disagrees with the log."""

    inventory: Inventory
    counter: str
    stored: int
    logged: int

    def __str__(self) -> str:
        return f"{self.inventory}: {self.counter} is {self.stored}, but the log says {self.logged}"


def audit(using: str) -> list[Drift]:
    # One statement sees one moment on every database, so sales need not stop.
    sums = {f"logged_{counter}": _sum_of_log(counter) for counter in COUNTERS}
    differs = reduce(or_, (~Q(**{counter: F(f"logged_{counter}")}) for counter in COUNTERS))
    items = Inventory.objects.using(using).annotate(**sums).filter(differs).order_by("pk")
    return [
        Drift(item, counter, stored, logged)
        for item in items
        for counter in COUNTERS
        if (stored := getattr(item, counter)) != (logged := getattr(item, f"logged_{counter}"))
    ]


def _sum_of_log(counter: str) -> Sum:
    terms = [
        When(operations__kind=kind, then=F("operations__quantity") * effects[counter])
        for kind, effects in _sql.EFFECTS.items()
        if counter in effects
    ]
    return Sum(Case(*terms, default=0, output_field=BigIntegerField()))
