"""Deliveries, write-offs and the audit."""

import datetime
from dataclasses import dataclass
from functools import reduce
from operator import or_

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BigIntegerField, Case, F, Q, Sum, When

from . import _sql, signals
from ._transactions import announce
from .exceptions import OutOfStock, ReferenceConflict, Shortage, UnknownInventory
from .models import COUNTERS, UNDATED, Inventory, InventoryOperation

Kind = InventoryOperation.Kind


@dataclass(frozen=True)
class Drift:
    """A counter that disagrees with the log."""

    inventory: Inventory
    counter: str
    stored: int
    logged: int

    def __str__(self) -> str:
        return f"{self.inventory}: {self.counter} is {self.stored}, but the log says {self.logged}"


def restock(
    db: BaseDatabaseWrapper,
    sku: str,
    store: str,
    date: datetime.date | None,
    quantity: int,
    reference: str,
) -> Inventory:
    rows = Inventory.objects.using(db.alias).filter(sku=sku, store=store, date_key=date or UNDATED)
    if quantity > 0 and not rows.exists():
        empty = dict.fromkeys(COUNTERS, 0)
        _sql.insert_if_absent(db, Inventory, sku=sku, store=store, date=date, **empty)
    item = rows.select_for_update(no_key=db.features.has_select_for_no_key_update).first()
    if item is None:
        missing = Inventory(sku=sku, store=store, date=date)
        raise UnknownInventory(f"There is no stock of {missing} to write off.")
    if reference and _is_repeat(db, item, quantity, reference):
        return item
    lines = {item.pk: quantity}
    if not _sql.post(db, Kind.RESTOCK, lines, reference=reference):
        raise OutOfStock([Shortage(item, -quantity, item.available)])
    item.quantity += quantity
    item.available += quantity
    item.changed = True
    announce(db, signals.restocked, inventory=item, lines=lines, reference=reference or None)
    return item


def _is_repeat(db: BaseDatabaseWrapper, item: Inventory, quantity: int, reference: str) -> bool:
    earlier = _sql.current_log(db).filter(inventory=item, reference=reference, kind=Kind.RESTOCK)
    amounts = list(earlier.values_list("quantity", flat=True))
    if amounts and amounts != [quantity]:
        raise ReferenceConflict(
            f"Restock {reference!r} of {item} was for {amounts[0]}, not {quantity}."
        )
    return bool(amounts)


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
