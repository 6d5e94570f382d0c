"""The steps that move stock. Each is all or nothing, and is safe to repeat.

A repeat returns its result with `changed` false. A refused step raises an `InventoryError`.
"""

import datetime
from typing import TYPE_CHECKING

from asgiref.sync import sync_to_async
from django.db import router
from django.utils.translation import gettext as _

from django_distlock.inventory import _audit, _counts, _holds, _input, _lines, _orders, _stock
from django_distlock.inventory._audit import Drift
from django_distlock.inventory._counts import Count
from django_distlock.inventory._input import Key
from django_distlock.inventory._items import Name
from django_distlock.inventory._lines import Counts, Lines
from django_distlock.inventory._room import run_with_room
from django_distlock.inventory._stock import Transfer
from django_distlock.inventory._transactions import run
from django_distlock.inventory.exceptions import InvalidInput
from django_distlock.inventory.models import Inventory, Reservation

if TYPE_CHECKING:
    from django.contrib.auth.models import AbstractBaseUser, AnonymousUser

__all__ = [
    "Count",
    "Drift",
    "Transfer",
    "aamend",
    "aaudit",
    "acount",
    "adeduct",
    "aexpire",
    "aextend",
    "afreeze",
    "amend",
    "arefund",
    "arestock",
    "atransfer",
    "audit",
    "aunfreeze",
    "count",
    "deduct",
    "expire",
    "extend",
    "freeze",
    "refund",
    "restock",
    "transfer",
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
    reason: str = "",
    user: "AbstractBaseUser | AnonymousUser | str | None" = None,
    using: str | None = None,
) -> Inventory:
    """Add stock, creating the item if need be, or write stock off.

    Args:
        sku: What is stocked.
        quantity: The units to add. A negative number writes off units that no live hold has.
        store: Where it is kept.
        date: The day, for stock that is sold by the day.
        reference: Counts once for each item. Without one, every call counts.
        reason: Why, for the log.
        user: Who, for the log: a user or a name.
        using: The database alias. By default, the routers choose.
    """
    name = Name(_input.text(sku, "SKU"), _input.store(store), _input.date(date))
    quantity = _input.quantity(quantity, name.sku, may_be_negative=True)
    note = _input.note(reference, reason, user)
    if quantity > 0:
        return run(_alias(using), _stock.deliver, {name: quantity}, note)[name]
    return run_with_room(_alias(using), _stock.write_off, name, -quantity, note)


def transfer(
    sku: Key,
    quantity: int,
    *,
    source: Key,
    target: Key,
    reference: Key,
    date: datetime.date | None = None,
    reason: str = "",
    user: "AbstractBaseUser | AnonymousUser | str | None" = None,
    using: str | None = None,
) -> Transfer:
    """Move stock between two stores, or raise `OutOfStock`.

    Args:
        sku: What is moved.
        quantity: The units to move.
        source: The store that gives them.
        target: The store that gets them. Its item is created if need be.
        reference: Counts once for each item, so one van can carry many SKUs.
        date: The day, for stock that is sold by the day.
        reason: Why, for the log.
        user: Who, for the log: a user or a name.
        using: The database alias. By default, the routers choose.
    """
    sku, date = _input.text(sku, "SKU"), _input.date(date)
    stores = _input.store(source, "source"), _input.store(target, "target")
    ends = [Name(sku, store, date) for store in stores]
    if ends[0] == ends[1]:
        raise InvalidInput(_("The source and the target are the same store, %r.") % ends[0].store)
    quantity = _input.quantity(quantity, sku)
    note = _input.note(reference, reason, user, needed_by="A transfer")
    return run_with_room(_alias(using), _stock.transfer, quantity, *ends, note)


def count(
    counts: Counts,
    *,
    reference: Key,
    store: Key = "",
    date: datetime.date | None = None,
    at: datetime.datetime | None = None,
    reason: str = "",
    user: "AbstractBaseUser | AnonymousUser | str | None" = None,
    using: str | None = None,
) -> Count:
    """Set `available + frozen` to what is on the shelf, or raise `OutOfStock` if orders hold more.

    Args:
        counts: The units by SKU, or such pairs. New items are created; others are left alone.
        reference: Counts once for each item, so one stocktake can take many calls.
        store: Where they were counted.
        date: The day, for stock that is sold by the day.
        at: When they were counted; by default, now. What has moved since stays moved. A time in
            the future, or before an item's latest count, raises `InvalidInput`.
        reason: Why, for the log.
        user: Who, for the log: a user or a name.
        using: The database alias. By default, the routers choose.
    """
    store, date, at = _input.store(store), _input.date(date), _input.past(at)
    note = _input.note(reference, reason, user, needed_by="A count")
    units = {Name(sku, store, date): each for sku, each in _lines.by_sku(counts).items()}
    items = run_with_room(_alias(using), _counts.count, units, note, at)
    return Count({name.sku: item for name, item in items.items()})


def freeze(
    order: Key,
    lines: Lines,
    *,
    expires_in: float | datetime.timedelta | None = None,
    using: str | None = None,
) -> Reservation:
    """Hold stock for a placed order, or raise `OutOfStock`. Overdue holds give way to it.

    Args:
        order: The order's reference.
        lines: The quantities by `Inventory`, or such pairs.
        expires_in: The seconds until the hold is overdue. By default it never is. A repeat
            changes the deadline only of a hold that is already overdue.
        using: The database alias. By default, the routers choose.
    """
    using = _alias(using)
    request = _input.order(order), _lines.by_key(lines, using), _input.deadline(expires_in)
    return run_with_room(using, _orders.freeze, *request)


def amend(order: Key, lines: Lines, *, reference: Key, using: str | None = None) -> Reservation:
    """Change what a frozen order holds, or raise `OutOfStock`. Its deadline stays.

    Args:
        order: The order's reference.
        lines: The order's new totals, including what is deducted. A line that is left out, or is
            zero, is removed.
        reference: Counts once within the order.
        using: The database alias. By default, the routers choose.
    """
    using = _alias(using)
    totals = _lines.by_key(lines, using, may_be_zero=True)
    note = _input.note(reference, needed_by="An amendment")
    return run_with_room(using, _orders.amend, _input.order(order), totals, note)


def extend(
    order: Key, *, expires_in: float | datetime.timedelta | None, using: str | None = None
) -> Reservation:
    """Give a hold a new deadline, even if it is overdue. It raises once the hold is gone.

    Args:
        order: The order's reference.
        expires_in: The seconds from now until the hold is overdue, or None for never.
        using: The database alias. By default, the routers choose.
    """
    return run(_alias(using), _orders.extend, _input.order(order), _input.deadline(expires_in))


def deduct(
    order: Key,
    lines: Lines | None = None,
    *,
    reference: Key | None = None,
    using: str | None = None,
) -> Reservation:
    """Use up stock that an order holds, even if the hold is overdue.

    Args:
        order: The order's reference.
        lines: The part to deduct, while the rest stays frozen. By default, all that is frozen.
        reference: Counts once within the order. It is needed with `lines`.
        using: The database alias. By default, the routers choose.
    """
    using = _alias(using)
    part = None if lines is None else _lines.by_key(lines, using)
    note = _input.note(reference, needed_by="A partial deduction" if part else "")
    return run(using, _orders.deduct, _input.order(order), part, note)


def unfreeze(order: Key, *, using: str | None = None) -> Reservation:
    """Free what an order still holds.

    Args:
        order: The order's reference. An unknown one is remembered, so a late `freeze` fails.
        using: The database alias. By default, the routers choose.
    """
    return run(_alias(using), _orders.unfreeze, _input.order(order))


def refund(
    order: Key,
    lines: Lines | None = None,
    *,
    reference: Key | None = None,
    restock: bool = True,
    reason: str = "",
    user: "AbstractBaseUser | AnonymousUser | str | None" = None,
    using: str | None = None,
) -> Reservation:
    """Take back stock that was deducted.

    Args:
        order: The order's reference.
        lines: The part to take back. By default, all that is deducted and not yet refunded.
        reference: Counts once within the order. It is needed with `lines`.
        restock: Whether the units go back on sale. If not, they are written off.
        reason: Why, for the log.
        user: Who, for the log: a user or a name.
        using: The database alias. By default, the routers choose.
    """
    using = _alias(using)
    part = None if lines is None else _lines.by_key(lines, using)
    note = _input.note(reference, reason, user, needed_by="A partial refund" if part else "")
    if not isinstance(restock, bool):
        raise InvalidInput(f"restock must be True or False, not {type(restock).__name__}.")
    return run(using, _orders.refund, _input.order(order), part, note, restock)


def expire(*, using: str | None = None) -> int:
    """Free the overdue holds, and return how many orders that was.

    Args:
        using: The database alias. By default, the routers choose.
    """
    using = _alias(using)
    keys = list(_holds.overdue(using).order_by("pk").values_list("pk", flat=True))
    return sum(
        run(using, _holds.expire, keys[start : start + _ORDERS_PER_TRANSACTION])
        for start in range(0, len(keys), _ORDERS_PER_TRANSACTION)
    )


def audit(*, using: str | None = None) -> list[Drift]:
    """Recompute every counter from the log, and return those that differ. It locks nothing.

    Args:
        using: The database alias. By default, the routers choose.
    """
    return _audit.audit(_alias(using))


def _alias(using: str | None) -> str:
    return using or router.db_for_write(Inventory)


arestock = sync_to_async(restock)
atransfer = sync_to_async(transfer)
acount = sync_to_async(count)
afreeze = sync_to_async(freeze)
aamend = sync_to_async(amend)
aextend = sync_to_async(extend)
adeduct = sync_to_async(deduct)
aunfreeze = sync_to_async(unfreeze)
arefund = sync_to_async(refund)
aexpire = sync_to_async(expire)
aaudit = sync_to_async(audit)
