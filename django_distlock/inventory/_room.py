"""Make room for a step that needs the units of overdue holds.

Orders are locked before stock, so a step must know that it wants overdue holds before it has seen
its stock under a lock. It therefore tries without them first. If it falls short, it starts again,
and a forecast turns it away cheaply if they would not suffice.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.inventory import _history, _holds, _sql
from django_distlock.inventory._transactions import run
from django_distlock.inventory.exceptions import OutOfStock, Shortage, UnknownInventory
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
T = TypeVar("T")

Wanted = Callable[[Inventory], int]
"""How many available units a step takes from an item, as that item stands."""

_BACKLOG = 100
"""Past this many, overdue holds are freed even if not needed, lest each buyer lock them all."""

_SPARE_ENTRIES = 10
"""How many more log entries a forecast reads for each item than the units that it lacks."""


class FellShort(Exception):
    """Rolls back a step that did not look for overdue holds."""


def run_with_room(using: str, step: Callable[..., T], *args: Any) -> T:
    # A failed first try must leave nothing locked, as the second starts by locking orders.
    if not _sql.keeps_locks_after_refusal(connections[using]):
        with suppress(FellShort):
            return run(using, step, *args, make_room=False)
    return run(using, step, *args, make_room=True)


def forecast(
    db: BaseDatabaseWrapper, keys: Collection[int], wanted: Wanted, own: Reservation | None = None
) -> list[Shortage]:
    """The lines that are short even with all overdue holds but `own`. It locks nothing."""
    if not keys or not _sql.reads_are_current(db):
        return []
    short = [item for item in read(db, keys) if item.available < wanted(item)]
    shortages = [Shortage(item, wanted(item), item.available) for item in short if not item.frozen]
    doubtful, spare = [item for item in short if item.frozen], _SPARE_ENTRIES
    # A sample settles an item with a backlog. The next round leaves that item out.
    while doubtful:
        limit = sum(min(wanted(item) - item.available, item.frozen) + spare for item in doubtful)
        sample, entries = _sql.sample_overdue(db, [item.pk for item in doubtful], limit, own)
        lacking = _shortages(sample, wanted)
        if entries < limit:
            shortages += lacking
            break
        if len(lacking) == len(doubtful):
            spare *= 10
        doubtful = [line.inventory for line in lacking]
    return sorted(shortages, key=lambda line: line.inventory.pk)


class Room:
    """Locks the overdue orders on the items with these keys, and `own` in its turn among them."""

    own: Reservation
    """The step's own order, as it stands under the lock."""

    def __init__(
        self, db: BaseDatabaseWrapper, keys: Collection[int], own: Reservation | None = None
    ) -> None:
        self._db = db
        own_keys = {own.pk} if own else set()
        # Wait for locked orders: to skip one that a rival is freeing would turn this step away.
        locked = _sql.lock(db, Reservation, own_keys | self._overdue_on(keys))
        if own:
            self.own = next(each for each in locked if each == own)
        self._orders = [each for each in locked if each.is_overdue and each != own]
        self._histories = _history.of_each(db, self._orders)
        self._held = {order.pk: self._histories[order.pk].held() for order in self._orders}

    def lock_stock(self, keys: Collection[int]) -> dict[int, Inventory]:
        """Lock these items, together with all that freeing the overdue holds would touch."""
        stock = _sql.lock(self._db, Inventory, set(keys).union(*self._held.values()))
        _require_rows(keys, stock)
        return {item.pk: item for item in stock if item.pk in keys}

    def make(self, stock: Iterable[Inventory], wanted: Wanted) -> None:
        """See that the locked stock suffices, freeing overdue holds if that helps."""
        needed = {item.pk: item for item in stock if wanted(item) > 0}
        orders = [each for each in self._orders if self._held[each.pk].keys() & needed.keys()]
        overdue: Counter[int] = Counter()
        for order in orders:
            overdue.update(self._held[order.pk])
        short = [item for item in needed.values() if item.available < wanted(item)]
        if shortages := _shortages(((item, overdue[item.pk]) for item in short), wanted):
            raise OutOfStock(shortages)
        if short or len(orders) > _BACKLOG:
            _holds.end(self._db, orders, self._histories, Kind.EXPIRE)

    def _overdue_on(self, keys: Collection[int]) -> set[int]:
        if not keys:
            return set()
        orders = _holds.overdue(self._db.alias).filter(
            operations__inventory__in=_sql.among(keys),
            operations__kind__in=[Kind.FREEZE, Kind.AMEND],
        )
        return set(orders.values_list("pk", flat=True))


def read(db: BaseDatabaseWrapper, keys: Collection[int]) -> list[Inventory]:
    stock = list(Inventory.objects.using(db.alias).filter(pk__in=_sql.among(keys)).order_by("pk"))
    _require_rows(keys, stock)
    return stock


def _shortages(overdue: Iterable[tuple[Inventory, int]], wanted: Wanted) -> list[Shortage]:
    at_best = (Shortage(item, wanted(item), item.available + units) for item, units in overdue)
    return [line for line in at_best if line.available < line.wanted]


def _require_rows(keys: Iterable[int], found: Iterable[Inventory]) -> None:
    if missing := set(keys) - {item.pk for item in found}:
        raise UnknownInventory(f"No Inventory has the key {min(missing)}.")
