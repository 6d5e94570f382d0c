"""Steps that belong to no order: deliveries, write-offs and transfers, and what counts share."""

import datetime
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.translation import gettext as _

from django_distlock.inventory import _items, _room, _sql, signals
from django_distlock.inventory._input import Note
from django_distlock.inventory._items import Name
from django_distlock.inventory._room import FellShort, Room, Wanted
from django_distlock.inventory._transactions import announce, require
from django_distlock.inventory.exceptions import InventoryError, OutOfStock, ReferenceConflict
from django_distlock.inventory.models import Inventory, InventoryOperation

Kind = InventoryOperation.Kind

Progress = Callable[[int], None]
"""Hears how many lines are done."""


class Transfer(NamedTuple):
    """The two items of a transfer, as it left them."""

    source: Inventory
    target: Inventory

    @property
    def changed(self) -> bool:
        """False for a repeat."""
        return self.source.changed


class Review(NamedTuple):
    """What a step would do to each item, by key. A repeat is in neither."""

    lines: dict[int, int]
    refusals: dict[int, InventoryError]

    def accepted(self) -> dict[int, int]:
        for refusal in self.refusals.values():
            raise refusal
        return self.lines


class Step:
    """Looks at its stock, and then locks it. In between, the caller may create items."""

    def __init__(
        self,
        db: BaseDatabaseWrapper,
        kind: Kind,
        note: Note,
        make_room: bool,
        progress: Progress | None = None,
    ) -> None:
        self._db, self._kind, self._note, self._make_room = db, kind, note, make_room
        self._progress = progress
        self._may_need_room: set[int] = set()

    def look(self, items: Collection[Inventory], wanted: Wanted) -> None:
        """Give up before creating anything: on InnoDB, those who wait for it would deadlock."""
        if not self._make_room:
            self._require_available(items, wanted)
            return
        keys = {item.pk for item in items}
        shortages = _room.forecast(self._db, keys, wanted)
        # Read after the forecast, or a twin that commits in between would make this look short.
        self._may_need_room = keys - set(earlier(self._db, self._kind, self._note, keys))
        if shortages := [line for line in shortages if line.inventory.pk in self._may_need_room]:
            raise OutOfStock(shortages)

    def lock(self, keys: Collection[int]) -> dict[int, Inventory]:
        self._room = Room(self._db, self._may_need_room)
        return self._room.lock_stock(keys)

    def post(
        self,
        stock: dict[int, Inventory],
        lines: dict[int, int],
        counted: dict[int, int] | None = None,
        counted_at: datetime.datetime | None = None,
    ) -> dict[int, Inventory]:
        """Add these signed quantities to the locked stock, and return its items as they end up."""
        items = [item for key, item in stock.items() if key in lines]
        if not self._make_room:
            self._require_available(items, lambda item: -lines[item.pk])
        self._room.make(items, lambda item: -lines[item.pk])
        done = 0
        for keys in _sql.batches_to_post(self._db, sorted(lines)):
            batch = {key: lines[key] for key in keys}
            require(_sql.post(self._db, self._kind, batch, None, self._note, counted, counted_at))
            if self._progress:
                self._progress(done := done + len(keys))
        after = {item.pk: item for item in _sql.lock(self._db, Inventory, stock)}
        for key in lines:
            after[key].changed = True
        return after

    def _require_available(self, items: Iterable[Inventory], wanted: Wanted) -> None:
        if any(item.available < wanted(item) for item in items):
            raise FellShort


def earlier(
    db: BaseDatabaseWrapper, kind: Kind, note: Note, keys: Collection[int]
) -> dict[int, InventoryOperation]:
    """The entries that these items have under a step's reference."""
    if not note.reference:
        return {}
    log = _sql.current(db, InventoryOperation).filter(reference=note.reference, kind=kind)
    return {
        entry.inventory_id: entry
        for batch in _sql.batches(keys)
        for entry in log.filter(inventory__in=_sql.among(batch))
    }


def conflict(text: str, note: Note, item: Inventory, then: object, now: int) -> ReferenceConflict:
    values = {"reference": note.reference, "item": item, "then": then, "now": now}
    return ReferenceConflict(text % values)


def deliver(
    db: BaseDatabaseWrapper,
    quantities: Mapping[Name, int],
    note: Note,
    progress: Progress | None = None,
) -> dict[Name, Inventory]:
    keys = _items.get_or_create(db, quantities)
    step = Step(db, Kind.RESTOCK, note, make_room=False, progress=progress)
    stock = _restock(db, step, {keys[name]: units for name, units in quantities.items()}, note)
    return {name: stock[keys[name]] for name in quantities}


def write_off(
    db: BaseDatabaseWrapper, name: Name, units: int, note: Note, *, make_room: bool
) -> Inventory:
    item = _items.get(db, name, _("There is no stock of %(item)s to write off."))
    step = Step(db, Kind.RESTOCK, note, make_room)
    step.look([item], lambda _: units)
    return _restock(db, step, {item.pk: -units}, note)[item.pk]


def _restock(
    db: BaseDatabaseWrapper, step: Step, quantities: Mapping[int, int], note: Note
) -> dict[int, Inventory]:
    stock = step.lock(quantities)
    if lines := review(db, stock, quantities, note).accepted():
        stock = step.post(stock, lines)
    for key, units in lines.items():
        details = {"inventory": stock[key], "lines": {key: units}}
        announce(db, signals.restocked, reference=note.reference or None, **details)
    return stock


def review(
    db: BaseDatabaseWrapper,
    stock: Mapping[int, Inventory],
    quantities: Mapping[int, int],
    note: Note,
) -> Review:
    """What a restock adds to each item, by key."""
    result, entries = Review({}, {}), earlier(db, Kind.RESTOCK, note, stock)
    for key, units in quantities.items():
        if key not in entries:
            result.lines[key] = units
        elif entries[key].quantity != units:
            text = _("Restock %(reference)r of %(item)s was for %(then)s, not %(now)s.")
            result.refusals[key] = conflict(text, note, stock[key], entries[key].quantity, units)
    return result


def transfer(
    db: BaseDatabaseWrapper,
    quantity: int,
    source: Name,
    target: Name,
    note: Note,
    *,
    make_room: bool,
) -> Transfer:
    step = Step(db, Kind.TRANSFER, note, make_room)
    item = _items.get(db, source, _("There is no stock of %(item)s to transfer."))
    step.look([item], lambda _: quantity)
    giver, taker = item.pk, _items.get_or_create(db, [target])[target]
    lines = {giver: -quantity, taker: quantity}
    stock = step.lock(lines)
    if entries := earlier(db, Kind.TRANSFER, note, lines):
        # Entries of different times are the ends of two other transfers.
        is_one = len({entry.created_at for entry in entries.values()}) == 1
        if not is_one or {key: entry.quantity for key, entry in entries.items()} != lines:
            raise ReferenceConflict(
                _("Transfer %(reference)r of %(sku)s had other stores or another quantity.")
                % {"reference": note.reference, "sku": source.sku}
            )
        return Transfer(stock[giver], stock[taker])
    stock = step.post(stock, lines)
    result = Transfer(stock[giver], stock[taker])
    announce(db, signals.transferred, lines=lines, reference=note.reference, **result._asdict())
    return result
