"""An order's steps. Each runs inside a transaction and locks orders, then stock, in key order."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from uuid import uuid4

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils import timezone

from django_distlock.inventory import _history, _holds, _room, _sql, exceptions, signals
from django_distlock.inventory._history import History
from django_distlock.inventory._input import Note
from django_distlock.inventory._room import FellShort, Room
from django_distlock.inventory._transactions import announce, require
from django_distlock.inventory.exceptions import OutOfStock, ReferenceConflict, Shortage
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
State = Reservation.State

_REFUSALS: dict[str, type[exceptions.OrderStateError]] = {
    State.FROZEN: exceptions.OrderNotPaid,
    State.DEDUCTED: exceptions.OrderPaid,
    State.REFUNDED: exceptions.OrderRefunded,
    State.UNFROZEN: exceptions.OrderCancelled,
    State.EXPIRED: exceptions.OrderExpired,
}


def freeze(
    db: BaseDatabaseWrapper,
    reference: str,
    lines: dict[int, int],
    expires_at: datetime | None,
    *,
    make_room: bool,
) -> Reservation:
    def wanted(item: Inventory) -> int:
        return lines[item.pk]

    order = _create(db, reference, State.FROZEN, expires_at)
    if order is None:
        return _freeze_again(db, reference, lines, expires_at)
    if make_room:
        if shortages := _room.forecast(db, lines, wanted):
            raise OutOfStock(shortages)
        room = Room(db, lines)
        room.make(room.lock_stock(lines).values(), wanted)
        require(_sql.post(db, Kind.FREEZE, lines, order))
    elif not _sql.post(db, Kind.FREEZE, lines, order):
        raise FellShort
    announce(db, signals.frozen, reservation=order, lines=lines)
    return order


def _freeze_again(
    db: BaseDatabaseWrapper, reference: str, lines: dict[int, int], expires_at: datetime | None
) -> Reservation:
    order, history = _lock(db, reference)
    _require_state(order, history, State.FROZEN, State.DEDUCTED)
    if history.total(Kind.FREEZE) != lines:
        raise ReferenceConflict(f"Order {reference!r} was frozen with other lines.")
    if order.is_overdue and expires_at and expires_at > timezone.now():
        _set_deadline(db, order, history, expires_at)
    return order


def amend(
    db: BaseDatabaseWrapper, reference: str, totals: dict[int, int], note: Note, *, make_room: bool
) -> Reservation:
    room = _room_to_amend(db, reference, totals, note) if make_room else None
    order, history = (room.own, _history.of(db, room.own)) if room else _lock(db, reference)
    changes = _amendment(db, order, history, totals, note)
    if changes is None:
        return order
    # An entry of no units remembers the reference of an amendment that moves nothing.
    entries = changes or {min(totals): 0}
    if room:
        room.make(room.lock_stock(entries).values(), lambda item: entries[item.pk])
        require(_sql.post(db, Kind.AMEND, entries, order, note))
    elif not _sql.post(db, Kind.AMEND, entries, order, note):
        raise FellShort
    _advance(db, order, history.after(Kind.AMEND, changes))
    announce(db, signals.amended, reservation=order, lines=changes, reference=note.reference)
    return order


def _room_to_amend(
    db: BaseDatabaseWrapper, reference: str, totals: dict[int, int], note: Note
) -> Room:
    """The order may be overdue itself, so it must not be locked ahead of the others."""
    order = Reservation.objects.using(db.alias).filter(reference=reference).first()
    if order is None:
        order, _ = _lock(db, reference)  # Unknown, or newer than this transaction's snapshot.
    if _sql.reads_are_current(db):
        history = _history.of(db, order)
        order.state = history.state().value  # A step may have come between the two reads.
        changes = _amendment(db, order, history, totals, note)
        if changes is None:
            return Room(db, (), order)
        shortages = _room.forecast(db, changes, lambda item: changes[item.pk], order)
        # The forecast is void if a step on this order, such as a twin, came in between.
        if shortages and _history.of(db, order) == history:
            raise OutOfStock(shortages)
    return Room(db, totals, order)


def _amendment(
    db: BaseDatabaseWrapper,
    order: Reservation,
    history: History,
    totals: dict[int, int],
    note: Note,
) -> dict[int, int] | None:
    """The change to each line that changes, or None for a repeat."""
    if earlier := history.through(Kind.AMEND, note.reference):
        if earlier.ordered() != totals:
            raise _conflict("Amendment", order, note)
        return None
    _require_state(order, history, State.FROZEN)
    if below := _excess(db, history.total(Kind.DEDUCT), totals):
        raise exceptions.AlreadyDeducted(below)
    before = history.ordered()
    changes = {key: totals.get(key, 0) - before[key] for key in {*totals, *before}}
    return {key: change for key, change in changes.items() if change}


def extend(db: BaseDatabaseWrapper, reference: str, expires_at: datetime | None) -> Reservation:
    order, history = _lock(db, reference)
    _require_state(order, history, State.FROZEN)
    if order.expires_at != expires_at:
        _set_deadline(db, order, history, expires_at)
        order.changed = True
    return order


def _set_deadline(
    db: BaseDatabaseWrapper, order: Reservation, history: History, expires_at: datetime | None
) -> None:
    order.expires_at = expires_at
    Reservation.objects.using(db.alias).filter(pk=order.pk).update(expires_at=expires_at)
    until = f"Until {expires_at.isoformat(' ', 'seconds')}" if expires_at else "No expiry"
    held = dict(history.held())
    require(_sql.post(db, Kind.EXTEND, held, order, Note(_new_reference(), until)))
    announce(db, signals.extended, reservation=order, lines=held)


def deduct(
    db: BaseDatabaseWrapper, reference: str, lines: dict[int, int] | None, note: Note
) -> Reservation:
    order, history = _lock(db, reference)
    if note.reference and (earlier := history.through(Kind.DEDUCT, note.reference)):
        if history.step(Kind.DEDUCT, note.reference) != lines if lines else earlier.held():
            raise _conflict("Deduction", order, note)
        return order
    _require_state(order, history, State.FROZEN, State.DEDUCTED, State.REFUNDED)
    if lines:
        if excess := _excess(db, lines, history.held()):
            raise exceptions.ExcessDeduction(excess)
        _advance(db, order, history.after(Kind.DEDUCT, lines))
        require(_sql.post(db, Kind.DEDUCT, lines, order, note))
        announce(db, signals.deducted, reservation=order, lines=lines, reference=note.reference)
    elif order.state == State.FROZEN:
        _holds.end(db, [order], {order.pk: history}, Kind.DEDUCT, note)
    return order


def unfreeze(db: BaseDatabaseWrapper, reference: str) -> Reservation:
    # Look first: on InnoDB, an insert that meets a duplicate holds up its neighbours' inserts.
    is_known = Reservation.objects.using(db.alias).filter(reference=reference).exists()
    if not is_known and (order := _create(db, reference, State.UNFROZEN)):
        announce(db, signals.unfrozen, reservation=order, lines={})
        return order
    order, history = _lock(db, reference)
    if order.state == State.FROZEN:
        _holds.end(db, [order], {order.pk: history}, Kind.UNFREEZE)
    elif not history.freed_as():
        _require_state(order, history, State.UNFROZEN, State.EXPIRED)
    return order


def refund(
    db: BaseDatabaseWrapper, reference: str, lines: dict[int, int] | None, note: Note, restock: bool
) -> Reservation:
    order, history = _lock(db, reference)
    if not history.total(Kind.DEDUCT):
        raise _REFUSALS[order.state](order)
    earlier = history.through(Kind.REFUND, note.reference)
    if earlier and note.reference:
        if history.step(Kind.REFUND, note.reference) != lines if lines else earlier.refundable():
            raise _conflict("Refund", order, note)
        if restock == bool(history.through(Kind.SCRAP, note.reference)):
            raise _conflict("Refund", order, note, f"restock={not restock}")
        return order
    left = history.refundable()
    lines = lines or dict(left)
    if not lines and note.reference and order.state == State.FROZEN:
        # Remember the reference, or a late repeat would refund the next parcel.
        _post_refund(db, order, {min(history.held()): 0}, note, restock)
    if order.state == State.REFUNDED or not lines:
        return order
    if excess := _excess(db, lines, left):
        raise exceptions.ExcessRefund(excess)
    _advance(db, order, history.after(Kind.REFUND, lines))
    # An order that is paid in parts can be refunded in full more than once.
    logged = replace(note, reference=_new_reference()) if earlier else note
    _post_refund(db, order, lines, logged, restock)
    details = {"reference": note.reference or None, "restock": restock}
    announce(db, signals.refunded, reservation=order, lines=lines, **details)
    return order


def _post_refund(
    db: BaseDatabaseWrapper, order: Reservation, lines: dict[int, int], note: Note, restock: bool
) -> None:
    require(_sql.post(db, Kind.REFUND, lines, order, note))
    if not restock:
        require(_sql.post(db, Kind.SCRAP, lines, order, note))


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


def _lock(db: BaseDatabaseWrapper, reference: str) -> tuple[Reservation, History]:
    try:
        order = Reservation.objects.using(db.alias).select_for_update().get(reference=reference)
    except Reservation.DoesNotExist:
        raise exceptions.UnknownOrder(f"No order {reference!r} was frozen.") from None
    return order, _history.of(db, order)


def _require_state(order: Reservation, history: History, *allowed: State) -> None:
    """An order that was paid in part counts as cancelled or expired once its rest is freed."""
    state = history.freed_as() or order.state
    if state not in allowed:
        raise _REFUSALS[state](order)


def _advance(db: BaseDatabaseWrapper, order: Reservation, history: History) -> None:
    state = history.state()
    if state != order.state:
        _sql.set_state(db, [order.pk], state)
    order.state, order.changed = state.value, True


def _excess(
    db: BaseDatabaseWrapper, lines: Mapping[int, int], limits: Mapping[int, int]
) -> list[Shortage]:
    keys = [key for key in lines if lines[key] > limits.get(key, 0)]
    items = _room.read(db, keys) if keys else []
    return [Shortage(item, lines[item.pk], limits.get(item.pk, 0)) for item in items]


def _conflict(
    step: str, order: Reservation, note: Note, difference: str = "other lines"
) -> ReferenceConflict:
    return ReferenceConflict(
        f"{step} {note.reference!r} of order {order.reference!r} had {difference}."
    )


def _new_reference() -> str:
    """The log takes each kind of step once for each reference, and the caller gave none."""
    return f"auto:{uuid4().hex}"
