"""Steps that belong to no order: deliveries, write-offs, transfers and counts."""

import datetime
from collections.abc import Collection, Iterable
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from django_distlock.inventory import _history, _room, _sql, signals
from django_distlock.inventory._input import UNDATED, Note
from django_distlock.inventory._room import FellShort, Room, Wanted
from django_distlock.inventory._transactions import announce, require
from django_distlock.inventory.exceptions import (
    OutOfStock,
    ReferenceConflict,
    Shortage,
    UnknownInventory,
)
from django_distlock.inventory.models import ORDERED, Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind


class Transfer(NamedTuple):
    """The two items of a transfer, as it left them."""

    source: Inventory
    target: Inventory

    @property
    def changed(self) -> bool:
        """False for a repeat."""
        return self.source.changed


class Count(dict[str, Inventory]):
    """The items of a count by SKU, as it left them."""

    @property
    def changed(self) -> bool:
        """False if every line was a repeat."""
        return any(item.changed for item in self.values())


class Place(NamedTuple):
    store: str
    date: datetime.date | None

    def find(self, db: BaseDatabaseWrapper, skus: Collection[str]) -> dict[str, Inventory]:
        found = self._among(db, Inventory.objects.using(db.alias), skus)
        if len(found) < len(skus) and not _sql.reads_are_current(db):
            return self._among(db, _sql.current(db, Inventory), skus)
        return found

    def get(self, db: BaseDatabaseWrapper, sku: str, refusal: str) -> Inventory:
        if item := self.find(db, [sku]).get(sku):
            return item
        missing = Inventory(sku=sku, store=self.store, date=self.date)
        raise UnknownInventory(refusal % {"item": missing})

    def get_or_create(self, db: BaseDatabaseWrapper, skus: Collection[str]) -> dict[str, Inventory]:
        found = self._among(db, Inventory.objects.using(db.alias), skus)
        if missing := set(skus) - set(found):
            _sql.create_items(db, missing, self.store, self.date)
            found |= self._among(db, _sql.current(db, Inventory), missing)
        return found

    def _among(
        self, db: BaseDatabaseWrapper, rows: QuerySet[Inventory], skus: Collection[str]
    ) -> dict[str, Inventory]:
        here = rows.filter(store=self.store, date_key=self.date or UNDATED)
        return {item.sku: item for item in here.filter(sku__in=_sql.among_texts(db, skus))}


class _Step:
    """Looks at its stock, and then locks it. In between, the caller may create items."""

    def __init__(self, db: BaseDatabaseWrapper, kind: Kind, note: Note, make_room: bool) -> None:
        self._db, self._kind, self._note, self._make_room = db, kind, note, make_room
        self._may_need_room: set[int] = set()

    def look(self, items: Collection[Inventory], wanted: Wanted) -> None:
        """Give up before creating anything: on InnoDB, those who wait for it would deadlock."""
        if not self._make_room:
            self._require_available(items, wanted)
            return
        keys = {item.pk for item in items}
        shortages = _room.forecast(self._db, keys, wanted)
        # Read after the forecast, or a twin that commits in between would make this look short.
        self._may_need_room = keys - set(self.earlier(keys))
        if shortages := [line for line in shortages if line.inventory.pk in self._may_need_room]:
            raise OutOfStock(shortages)

    def lock(self, keys: Collection[int]) -> dict[int, Inventory]:
        self._room = Room(self._db, self._may_need_room)
        return self._room.lock_stock(keys)

    def earlier(self, keys: Collection[int]) -> dict[int, InventoryOperation]:
        """The entries that these items have under this step's reference."""
        if not keys or not self._note.reference:
            return {}
        entries = _sql.current(self._db, InventoryOperation).filter(
            inventory__in=_sql.among(keys), reference=self._note.reference, kind=self._kind
        )
        return {entry.inventory_id: entry for entry in entries}

    def post(
        self,
        stock: dict[int, Inventory],
        lines: dict[int, int],
        counted: dict[int, int] | None = None,
    ) -> dict[int, Inventory]:
        """Add these signed quantities to the locked stock, and return its items as they end up."""
        items = [item for key, item in stock.items() if key in lines]
        if not self._make_room:
            self._require_available(items, lambda item: -lines[item.pk])
        self._room.make(items, lambda item: -lines[item.pk])
        require(_sql.post(self._db, self._kind, lines, note=self._note, counted=counted))
        after = {item.pk: item for item in _sql.lock(self._db, Inventory, stock)}
        for key in lines:
            after[key].changed = True
        return after

    def _require_available(self, items: Iterable[Inventory], wanted: Wanted) -> None:
        if any(item.available < wanted(item) for item in items):
            raise FellShort


def restock(
    db: BaseDatabaseWrapper, sku: str, place: Place, quantity: int, note: Note, *, make_room: bool
) -> Inventory:
    step = _Step(db, Kind.RESTOCK, note, make_room)
    if quantity > 0:
        key = place.get_or_create(db, [sku])[sku].pk
    else:
        item = place.get(db, sku, _("There is no stock of %(item)s to write off."))
        step.look([item], lambda _: -quantity)
        key = item.pk
    stock = step.lock([key])
    if entry := step.earlier([key]).get(key):
        if entry.quantity != quantity:
            raise ReferenceConflict(
                _("Restock %(reference)r of %(item)s was for %(then)s, not %(now)s.")
                % {
                    "reference": note.reference,
                    "item": stock[key],
                    "then": entry.quantity,
                    "now": quantity,
                }
            )
        return stock[key]
    lines = {key: quantity}
    item = step.post(stock, lines)[key]
    announce(db, signals.restocked, inventory=item, lines=lines, reference=note.reference or None)
    return item


def transfer(
    db: BaseDatabaseWrapper,
    sku: str,
    quantity: int,
    source: Place,
    target: Place,
    note: Note,
    *,
    make_room: bool,
) -> Transfer:
    step = _Step(db, Kind.TRANSFER, note, make_room)
    giver = source.get(db, sku, _("There is no stock of %(item)s to transfer."))
    step.look([giver], lambda _: quantity)
    taker = target.get_or_create(db, [sku])[sku]
    lines = {giver.pk: -quantity, taker.pk: quantity}
    stock = step.lock(lines)
    if earlier := step.earlier(lines):
        # Entries of different times are the ends of two other transfers.
        is_one = len({entry.created_at for entry in earlier.values()}) == 1
        if not is_one or {key: entry.quantity for key, entry in earlier.items()} != lines:
            raise ReferenceConflict(
                f"Transfer {note.reference!r} of {sku} had other stores or another quantity."
            )
        return Transfer(stock[giver.pk], stock[taker.pk])
    stock = step.post(stock, lines)
    result = Transfer(stock[giver.pk], stock[taker.pk])
    announce(db, signals.transferred, lines=lines, reference=note.reference, **result._asdict())
    return result


def count(
    db: BaseDatabaseWrapper, counts: dict[str, int], place: Place, note: Note, *, make_room: bool
) -> Count:
    try:
        return _count(db, counts, place, note, make_room)
    except OutOfStock as refusal:
        raise _held_but_not_counted(db, refusal.shortages, counts) from None


def _count(
    db: BaseDatabaseWrapper, counts: dict[str, int], place: Place, note: Note, make_room: bool
) -> Count:
    def missing(item: Inventory) -> int:
        return item.available + item.frozen - counts[item.sku]

    step = _Step(db, Kind.COUNT, note, make_room)
    step.look(place.find(db, counts).values(), missing)
    keys = {sku: item.pk for sku, item in place.get_or_create(db, counts).items()}
    stock = step.lock(set(keys.values()))
    earlier = step.earlier(stock)
    for key, entry in earlier.items():
        if entry.counted != (now := counts[stock[key].sku]):
            raise ReferenceConflict(
                f"Count {note.reference!r} of {stock[key]} was {entry.counted}, not {now}."
            )
    if lines := {key: -missing(item) for key, item in stock.items() if key not in earlier}:
        stock = step.post(stock, lines, {key: counts[stock[key].sku] for key in lines})
        announce(db, signals.counted, lines=lines, reference=note.reference)
    return Count({sku: stock[keys[sku]] for sku in counts})


def _held_but_not_counted(
    db: BaseDatabaseWrapper, shortages: list[Shortage], counts: dict[str, int]
) -> OutOfStock:
    """Restate a count's shortages as live holds against the number counted."""
    keys = {line.inventory.pk for line in shortages}
    frozen = Reservation.objects.using(db.alias).filter(
        state=Reservation.State.FROZEN,
        operations__inventory__in=_sql.among(keys),
        operations__kind__in=ORDERED,
    )
    live = set(frozen.exclude(expires_at__lte=timezone.now()))
    histories = _history.of_each(db, live)
    orders = [each.reference for each in live if histories[each.pk].held().keys() & keys]
    restated = []
    for line in shortages:
        counted = counts[line.inventory.sku]
        restated.append(Shortage(line.inventory, counted + line.wanted - line.available, counted))
    return OutOfStock(restated, sorted(orders))
