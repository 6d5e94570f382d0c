"""The end of a hold: its payment, its cancellation or its expiry."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.utils import timezone

from django_distlock.inventory import _history, _sql, signals
from django_distlock.inventory._history import History
from django_distlock.inventory._input import NO_NOTE, Note
from django_distlock.inventory._transactions import announce, require
from django_distlock.inventory.models import ORDERED, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
State = Reservation.State

_SIGNALS = {
    Kind.DEDUCT: signals.deducted,
    Kind.UNFREEZE: signals.unfrozen,
    Kind.EXPIRE: signals.expired,
}


def overdue(using: str) -> QuerySet[Reservation]:
    orders = Reservation.objects.using(using)
    return orders.filter(state=State.FROZEN, expires_at__lte=timezone.now())


def live(db: BaseDatabaseWrapper, keys: Collection[int]) -> dict[int, list[str]]:
    """The references of the orders that hold each of these items, and are not overdue."""
    frozen = Reservation.objects.using(db.alias).filter(
        state=State.FROZEN,
        operations__inventory__in=_sql.among(keys),
        operations__kind__in=ORDERED,
    )
    orders = set(frozen.exclude(expires_at__lte=timezone.now()))
    histories = _history.of_each(db, orders)
    holders = defaultdict(list)
    for order in orders:
        for key in histories[order.pk].held():
            holders[key].append(order.reference)
    return holders


def expire(db: BaseDatabaseWrapper, keys: Collection[int]) -> int:
    # Whoever has locked an overdue order is about to pay for it, extend it or free it.
    locked = _sql.lock(db, Reservation, keys, skip_locked=True)
    if orders := [order for order in locked if order.is_overdue]:
        end(db, orders, _history.of_each(db, orders), Kind.EXPIRE)
    return len(orders)


def end(
    db: BaseDatabaseWrapper,
    orders: list[Reservation],
    histories: Mapping[int, History],
    kind: Kind,
    note: Note = NO_NOTE,
) -> None:
    """Deduct or free all that these locked orders still hold."""
    totals: Counter[int] = Counter()
    by_state = defaultdict(list)
    details = {"reference": note.reference or None} if kind == Kind.DEDUCT else {}
    for order in orders:
        held = histories[order.pk].held()
        totals.update(held)
        state = histories[order.pk].after(kind, held).state()
        by_state[state].append(order.pk)
        order.state, order.changed = state.value, True
        announce(db, _SIGNALS[kind], reservation=order, lines=dict(held), **details)
    for state, keys in by_state.items():
        _sql.set_state(db, keys, state)
    require(_sql.post_held_lines(db, kind, totals, [order.pk for order in orders], note))
