"""What the log says about an order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock.inventory import _sql
from django_distlock.inventory.models import (
    HELD,
    ORDERED,
    REFUNDABLE,
    InventoryOperation,
    Reservation,
)

Kind = InventoryOperation.Kind
State = Reservation.State

_FREED: dict[str, State] = {Kind.UNFREEZE: State.UNFROZEN, Kind.EXPIRE: State.EXPIRED}
_MOVES = [Kind.FREEZE, Kind.AMEND, Kind.DEDUCT, Kind.UNFREEZE, Kind.EXPIRE, Kind.REFUND, Kind.SCRAP]


class Entry(NamedTuple):
    kind: str
    reference: str
    item: int
    quantity: int


@dataclass
class History:
    """An order's entries, oldest first. Quantities are by `Inventory` key, without zeros."""

    entries: list[Entry] = field(default_factory=list)

    def ordered(self) -> Counter[int]:
        return self._net(ORDERED)

    def held(self) -> Counter[int]:
        return self._net(HELD)

    def refundable(self) -> Counter[int]:
        return self._net(REFUNDABLE)

    def total(self, kind: Kind) -> Counter[int]:
        return self._net({kind: 1})

    def step(self, kind: Kind, reference: str) -> Counter[int]:
        """What the step with this reference moved."""
        return History([each for each in self.entries if each.reference == reference]).total(kind)

    def through(self, kind: Kind, reference: str) -> "History | None":
        """The history as the step with this reference left it, if there was one."""
        for end in range(len(self.entries), 0, -1):
            if self.entries[end - 1][:2] == (kind, reference):
                return History(self.entries[:end])
        return None

    def after(self, kind: Kind, lines: Mapping[int, int]) -> "History":
        return History([*self.entries, *(Entry(kind, "", *line) for line in lines.items())])

    def freed_as(self) -> State | None:
        """How the hold ended, if any of it went unpaid."""
        return next((_FREED[each.kind] for each in self.entries if each.kind in _FREED), None)

    def state(self) -> State:
        if self.held():
            return State.FROZEN
        if self.total(Kind.DEDUCT):
            return State.DEDUCTED if self.refundable() else State.REFUNDED
        return self.freed_as() or State.UNFROZEN

    def _net(self, signs: Mapping[str, int]) -> Counter[int]:
        totals: Counter[int] = Counter()
        for kind, _, item, quantity in self.entries:
            if kind in signs:
                totals[item] += signs[kind] * quantity
        return +totals


def of_each(db: BaseDatabaseWrapper, orders: Iterable[Reservation]) -> Mapping[int, History]:
    histories: dict[int, History] = defaultdict(History)
    if keys := [order.pk for order in orders]:
        log = _sql.current(db, InventoryOperation)
        rows = log.filter(reservation__in=_sql.among(keys), kind__in=_MOVES).values_list(
            "pk", "reservation", "kind", "reference", "inventory", "quantity"
        )
        # Sorted here, since ORDER BY tempts the database to walk the whole log by its key.
        for _, order, *entry in sorted(rows):
            histories[order].entries.append(Entry._make(entry))
    return histories


def of(db: BaseDatabaseWrapper, order: Reservation) -> History:
    return of_each(db, [order])[order.pk]
