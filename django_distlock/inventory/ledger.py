"""The steps that move stock. Each is all or nothing, and is safe to repeat."""

import datetime
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import connections

from . import _input, _orders, _sql, _stock
from ._input import Key, Lines
from ._stock import Drift
from ._transactions import run
from .exceptions import InvalidInput
from .models import Inventory, Reservation

__all__ = [
    "Drift",
    "aaudit",
    "adeduct",
    "aexpire",
    "afreeze",
    "arefund",
    "arestock",
    "audit",
    "aunfreeze",
    "deduct",
    "expire",
    "freeze",
    "refund",
    "restock",
    "unfreeze",
]

_ORDERS_PER_TRANSACTION = 200


def restock(
    sku: Key,
    quantity: int,
    *,
    store: Key = "",
    date: datetime.date | None = None,
    reference: Key | None = None,
    using: str | None = None,
) -> Inventory:
    """Add stock, creating it if need be, or write off available stock with a negative quantity.

    With a `reference`, a repeat for the same stock does nothing.
    """
    sku = _input.text(sku, "SKU")
    return run(
        _input.alias(using),
        _stock.restock,
        sku=sku,
        store=_input.text(store, "store", may_be_empty=True),
        date=_input.date(date),
        quantity=_input.quantity(quantity, sku, may_be_negative=True),
        reference=_input.reference(reference),
    )


def freeze(
    order: Key,
    lines: Lines,
    *,
    expires_in: float | datetime.timedelta | None = None,
    using: str | None = None,
) -> Reservation:
    """Hold stock for a placed order, or raise `OutOfStock`. Overdue holds give way to it."""
    using = _input.alias(using)
    request = _input.order(order), _input.lines(lines, using), _input.deadline(expires_in)
    # A failed first try must leave nothing locked, as the second starts by locking orders.
    if not _sql.keeps_locks_after_refusal(connections[using]):
        with suppress(_orders.FellShort):
            return run(using, _orders.freeze, *request, make_room=False)
    return run(using, _orders.freeze, *request, make_room=True)


def deduct(order: Key, *, using: str | None = None) -> Reservation:
    """Use up the stock that a paid order holds, even if the hold is overdue."""
    return run(_input.alias(using), _orders.deduct, _input.order(order))


def unfreeze(order: Key, *, using: str | None = None) -> Reservation:
    """Free the stock of an unpaid order. An unknown one is remembered, so a late freeze fails."""
    return run(_input.alias(using), _orders.unfreeze, _input.order(order))


def refund(
    order: Key,
    lines: Lines | None = None,
    *,
    reference: Key | None = None,
    using: str | None = None,
) -> Reservation:
    """Take back all that is left of a paid order, or only `lines`, which needs a `reference`."""
    using = _input.alias(using)
    part = None if lines is None else _input.lines(lines, using)
    if part and reference is None:
        raise InvalidInput("A partial refund needs a reference, to tell a repeat from a new one.")
    return run(using, _orders.refund, _input.order(order), part, _input.reference(reference))


def expire(*, using: str | None = None) -> int:
    """Free the overdue holds, and return how many orders that was."""
    using = _input.alias(using)
    keys = list(_orders.overdue(using).order_by("pk").values_list("pk", flat=True))
    return sum(
        run(using, _orders.expire, keys[start : start + _ORDERS_PER_TRANSACTION])
        for start in range(0, len(keys), _ORDERS_PER_TRANSACTION)
    )


def audit(*, using: str | None = None) -> list[Drift]:
    """Recompute every counter from the log, and return those that differ. It locks nothing."""
    return _stock.audit(_input.alias(using))


arestock = sync_to_async(restock)
afreeze = sync_to_async(freeze)
adeduct = sync_to_async(deduct)
aunfreeze = sync_to_async(unfreeze)
arefund = sync_to_async(refund)
aexpire = sync_to_async(expire)
aaudit = sync_to_async(audit)
