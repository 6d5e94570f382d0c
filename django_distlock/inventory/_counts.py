"""A count corrects the stock as it was when the shelf was counted. What moved since stays moved."""

import datetime
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Max, Q, Sum
from django.db.models.functions import Coalesce
from django.utils.translation import gettext as _

from django_distlock.inventory import _holds, _items, _sql, signals
from django_distlock.inventory._input import Note
from django_distlock.inventory._items import Name, on_hand
from django_distlock.inventory._stock import Progress, Review, Step, conflict, earlier
from django_distlock.inventory._transactions import announce
from django_distlock.inventory.exceptions import (
    CountTooLow,
    OutOfStock,
    Shortage,
    StaleCount,
)
from django_distlock.inventory.models import Inventory, InventoryOperation

Kind = InventoryOperation.Kind

# What one unit of each kind of entry adds to the shelf.
_ON_HAND = {
    kind: sign
    for kind, effects in _sql.EFFECTS.items()
    if (sign := effects.get("available", 0) + effects.get("frozen", 0))
}


class Count(dict[str, Inventory]):
    """The items of a count by SKU, as it left them."""

    @property
    def changed(self) -> bool:
        """False if every line was a repeat."""
        return any(item.changed for item in self.values())


@dataclass(frozen=True)
class Mark:
    """A place in the log. It tells what came after a form was opened, and needs no clock."""

    entry: int
    on_hand: int | None = None
    """One item's units, read with its last entry. PostgreSQL can commit a lower key later."""

    @classmethod
    def now(cls, using: str, item: Inventory | None = None) -> "Mark":
        """Given an item, this also brings its counters up to the mark."""
        if item is None:
            return cls(InventoryOperation.objects.using(using).aggregate(n=Max("pk"))["n"] or 0)
        row = Inventory.objects.using(using).filter(pk=item.pk).annotate(last=Max("operations"))
        counters = row.values_list("last", "available", "frozen", "used").first()
        last, item.available, item.frozen, item.used = counters or (0, 0, 0, 0)
        return cls(last or 0, on_hand(item))


Moment = datetime.datetime | Mark | None
"""When the shelf was counted. None is now."""


def count(
    db: BaseDatabaseWrapper,
    counts: Mapping[Name, int],
    note: Note,
    at: Moment,
    progress: Progress | None = None,
    *,
    make_room: bool,
) -> dict[Name, Inventory]:
    def missing(item: Inventory) -> int:
        # What has moved since is known only under the lock.
        return 0 if at else on_hand(item) - counts[Name.of(item)]

    step = Step(db, Kind.COUNT, note, make_room, progress)
    try:
        step.look(_items.find(db, counts).values(), missing)
        keys = _items.get_or_create(db, counts)
        counted = {keys[name]: units for name, units in counts.items()}
        stock = step.lock(counted)
        if lines := review(db, stock, counted, note, at).accepted():
            counted_at = at if isinstance(at, datetime.datetime) else None
            stock = step.post(stock, lines, counted, counted_at)
            announce(db, signals.counted, lines=lines, reference=note.reference)
    except CountTooLow:
        raise
    except OutOfStock as refusal:
        orders = _holds.live(db, [line.inventory.pk for line in refusal.shortages])
        raise below_holds(refusal.shortages, orders) from None
    return {name: stock[keys[name]] for name in counts}


def review(
    db: BaseDatabaseWrapper,
    stock: Mapping[int, Inventory],
    counted: Mapping[int, int],
    note: Note,
    at: Moment,
) -> Review:
    """The correction of each item, by key."""
    moved, recounted = _since(db, stock, at)
    # Read last. A preview has no lock, and a twin that commits meanwhile must look like a repeat.
    result, entries = Review({}, {}), earlier(db, Kind.COUNT, note, stock)
    for key, item in stock.items():
        units = counted[key]
        if key in entries:
            if entries[key].counted != units:
                text = _("Count %(reference)r of %(item)s was %(then)s, not %(now)s.")
                result.refusals[key] = conflict(text, note, item, entries[key].counted, units)
        elif key in recounted:
            result.refusals[key] = StaleCount(
                _("%(item)s has been counted since, and that count stands.") % {"item": item}
            )
        elif units + moved[key] < 0:
            result.refusals[key] = CountTooLow([Shortage(item, -moved[key], units)])
        else:
            result.lines[key] = units + moved[key] - on_hand(item)
    return result


def _since(
    db: BaseDatabaseWrapper, stock: Mapping[int, Inventory], at: Moment
) -> tuple[Counter[int], set[int]]:
    """The units that each shelf has gained since then, and the items that have a later count."""
    moved: Counter[int] = Counter()
    recounted: set[int] = set()
    if at is None:
        return moved, recounted
    later = Q(pk__gt=at.entry) if isinstance(at, Mark) else Q(created_at__gt=at)
    log = _sql.current(db, InventoryOperation).filter(later, kind__in=_ON_HAND)
    for keys in _sql.batches(stock):
        groups = log.filter(inventory__in=_sql.among(keys)).values_list("inventory", "kind")
        sums = groups.annotate(Sum("quantity"), last=Max(Coalesce("counted_at", "created_at")))
        for key, kind, units, last in sums:
            if kind != Kind.COUNT:  # An earlier count that was logged late moved nothing since.
                moved[key] += _ON_HAND[Kind(kind)] * units
            elif isinstance(at, Mark) or last > at:
                recounted.add(key)
    if isinstance(at, Mark) and at.on_hand is not None:
        moved = Counter({key: on_hand(item) - at.on_hand for key, item in stock.items()})
    return moved, recounted


def below_holds(shortages: Collection[Shortage], orders: Mapping[int, list[str]]) -> OutOfStock:
    """Restate a count's shortages as live holds against what the count leaves on the shelf."""
    restated, references = [], set()
    for line in shortages:
        shelf = on_hand(line.inventory)
        restated.append(Shortage(line.inventory, shelf - line.available, shelf - line.wanted))
        references.update(orders[line.inventory.pk])
    return OutOfStock(restated, sorted(references))
