"""An order's steps. Each runs inside a transaction and locks orders, then stock, in key order."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.utils import timezone

from . import _sql, exceptions, signals
from ._transactions import announce
from .exceptions import Shortage
from .models import Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
State = Reservation.State

_OVERDUE_BACKLOG = 100
"""Past this many, overdue holds are freed even if not needed, lest each buyer lock them all."""

_REFUSALS: dict[str, type[exceptions.OrderStateError]] = {
    State.FROZEN: exceptions.OrderNotPaid,
    State.DEDUCTED: exceptions.OrderPaid,
    State.REFUNDED: exceptions.OrderRefunded,
    State.UNFROZEN: exceptions.OrderCancelled,
    State.EXPIRED: exceptions.OrderExpired,
}
_ENDINGS = {
    Kind.DEDUCT: (State.DEDUCTED, signals.deducted),
    Kind.UNFREEZE: (State.UNFROZEN, signals.unfrozen),
    Kind.EXPIRE: (State.EXPIRED, signals.expired),
}


class FellShort(Exception):
    """Rolls back a freeze that did not look for overdue holds."""


def freeze(
    db: BaseDatabaseWrapper,
    reference: str,
    lines: dict[int, int],
    expires_at: datetime | None,
    *,
    make_room: bool,
) -> Reservation:
    order = _create(db, reference, State.FROZEN, expires_at)
    if order is None:
        order = _lock(db, reference, State.FROZEN, State.DEDUCTED)
        if _logged(db, [order], Kind.FREEZE)[order.pk] != lines:
            raise exceptions.ReferenceConflict(f"Order {reference!r} was frozen with other lines.")
        return order
    if make_room:
        _make_room(db, lines)
        _require(_sql.post(db, Kind.FREEZE, lines, order))
    elif not _sql.post(db, Kind.FREEZE, lines, order):
        raise FellShort
    announce(db, signals.frozen, reservation=order, lines=lines)
    return order


def deduct(db: BaseDatabaseWrapper, reference: str) -> Reservation:
    order = _lock(db, reference, State.FROZEN, State.DEDUCTED, State.REFUNDED)
    if order.state == State.FROZEN:
        _end_holds(db, [order], Kind.DEDUCT)
    return order


def unfreeze(db: BaseDatabaseWrapper, reference: str) -> Reservation:
    # Look first: on InnoDB, an insert that meets a duplicate holds up its neighbours' inserts.
    is_known = Reservation.objects.using(db.alias).filter(reference=reference).exists()
    if not is_known and (order := _create(db, reference, State.UNFROZEN)):
        announce(db, signals.unfrozen, reservation=order, lines={})
        return order
    order = _lock(db, reference, State.FROZEN, State.UNFROZEN, State.EXPIRED)
    if order.state == State.FROZEN:
        _end_holds(db, [order], Kind.UNFREEZE)
    return order


def refund(
    db: BaseDatabaseWrapper, reference: str, lines: dict[int, int] | None, refund_reference: str
) -> Reservation:
    order = _lock(db, reference, State.DEDUCTED, State.REFUNDED)
    left = Counter(_logged(db, [order], Kind.DEDUCT)[order.pk])
    left -= Counter(_logged(db, [order], Kind.REFUND)[order.pk])
    if refund_reference:
        earlier = _logged(db, [order], Kind.REFUND, reference=refund_reference)[order.pk]
        if earlier and (earlier != lines if lines else left):
            raise exceptions.ReferenceConflict(
                f"Refund {refund_reference!r} of order {reference!r} had other lines."
            )
        if earlier:
            return order
    if order.state == State.REFUNDED:
        return order
    lines = lines or dict(left)
    if excess := [key for key in lines if lines[key] > left[key]]:
        items = Inventory.objects.using(db.alias).filter(pk__in=_sql.among(excess)).order_by("pk")
        _require_rows(excess, items)
        shortages = [Shortage(item, lines[item.pk], left[item.pk]) for item in items]
        raise exceptions.ExcessRefund(shortages)
    if lines == left:
        _set_state(db, [order], State.REFUNDED)
    _require(_sql.post(db, Kind.REFUND, lines, order, refund_reference))
    order.changed = True
    announce(
        db, signals.refunded, reservation=order, lines=lines, reference=refund_reference or None
    )
    return order


def overdue(using: str) -> QuerySet[Reservation]:
    orders = Reservation.objects.using(using)
    return orders.filter(state=State.FROZEN, expires_at__lte=timezone.now())


def expire(db: BaseDatabaseWrapper, keys: Collection[int]) -> int:
    # Whoever has locked an overdue order is about to pay for it or free it.
    if orders := _lock_overdue(db, keys, skip_locked=True):
        _end_holds(db, orders, Kind.EXPIRE)
    return len(orders)


def _make_room(db: BaseDatabaseWrapper, lines: dict[int, int]) -> None:
    """Lock the lines' stock and see that it suffices, freeing overdue holds if that helps."""
    in_the_way = overdue(db.alias).filter(operations__inventory__in=_sql.among(lines))
    # Wait for locked orders: to skip one that a rival is freeing would turn this buyer away.
    orders = _lock_overdue(db, set(in_the_way.values_list("pk", flat=True)))
    held = _totals(_logged(db, orders, Kind.FREEZE)) if orders else Counter()
    stock = _sql.lock(db, Inventory, {*lines, *held})
    _require_rows(lines, stock)
    short = [item for item in stock if item.available < lines.get(item.pk, 0)]
    at_best = [Shortage(item, lines[item.pk], item.available + held[item.pk]) for item in short]
    if shortages := [line for line in at_best if line.available < line.wanted]:
        raise exceptions.OutOfStock(shortages)
    if short or len(orders) > _OVERDUE_BACKLOG:
        _end_holds(db, orders, Kind.EXPIRE)


def _end_holds(db: BaseDatabaseWrapper, orders: list[Reservation], kind: Kind) -> None:
    state, signal = _ENDINGS[kind]
    lines = _logged(db, orders, Kind.FREEZE)
    _set_state(db, orders, state)
    _require(_sql.post_frozen_lines(db, kind, _totals(lines), [order.pk for order in orders]))
    for order in orders:
        announce(db, signal, reservation=order, lines=dict(lines[order.pk]))


def _create(
    db: BaseDatabaseWrapper, reference: str, state: State, expires_at: datetime | None = None
) -> Reservation | None:
    """The new order, or None if the reference is taken."""
    values = {
        "reference": reference,
        "state": state.value,
        "created_at": timezone.now(),
        "expires_at": expires_at,
    }
    key = _sql.insert_if_absent(db, Reservation, **values)
    if key is None:
        return None
    order = Reservation.from_db(db.alias, ["id", *values], [key, *values.values()])
    order.changed = True
    return order


def _lock(db: BaseDatabaseWrapper, reference: str, *allowed: State) -> Reservation:
    try:
        order = Reservation.objects.using(db.alias).select_for_update().get(reference=reference)
    except Reservation.DoesNotExist:
        raise exceptions.UnknownOrder(f"No order {reference!r} was frozen.") from None
    if order.state not in allowed:
        raise _REFUSALS[order.state](order)
    return order


def _lock_overdue(
    db: BaseDatabaseWrapper, keys: Collection[int], *, skip_locked: bool = False
) -> list[Reservation]:
    if not keys:
        return []
    orders = _sql.lock(db, Reservation, keys, skip_locked=skip_locked)
    return [order for order in orders if order.is_overdue]


def _set_state(db: BaseDatabaseWrapper, orders: list[Reservation], state: State) -> None:
    _sql.set_state(db, (order.pk for order in orders), state)
    for order in orders:
        order.state, order.changed = state.value, True


def _logged(
    db: BaseDatabaseWrapper, orders: list[Reservation], kind: Kind, **filters: str
) -> Mapping[int, Counter[int]]:
    """Quantities by order, then by stock."""
    keys = _sql.among(order.pk for order in orders)
    rows = _sql.current_log(db).filter(reservation__in=keys, kind=kind, **filters)
    lines: dict[int, Counter[int]] = defaultdict(Counter)
    for order, item, quantity in rows.values_list("reservation", "inventory", "quantity"):
        lines[order][item] += quantity
    return lines


def _totals(lines_by_order: Mapping[int, Counter[int]]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for lines in lines_by_order.values():
        totals.update(lines)
    return totals


def _require_rows(keys: Iterable[int], found: Iterable[Inventory]) -> None:
    if missing := set(keys) - {item.pk for item in found}:
        raise exceptions.UnknownInventory(f"No Inventory has the key {min(missing)}.")


def _require(posted: bool) -> None:
    if not posted:
        raise exceptions.InventoryError(
            "The counters disagree with the log, so they were changed outside the ledger. "
            "Run `manage.py inventory audit`."
        )
