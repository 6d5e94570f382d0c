"""Why a step was refused. Whichever is raised, the step changed nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

_LINES_IN_MESSAGE = 20


def _abridged(names: Sequence[str]) -> str:
    listed = list(names[:_LINES_IN_MESSAGE])
    if unlisted := len(names) - len(listed):
        listed.append(_("and %(number)s more") % {"number": unlisted})
    return ", ".join(listed)


class InventoryError(Exception):
    """The root of all the ledger's errors."""


class InvalidInput(InventoryError, ValueError):
    """An argument has the wrong type, or is past a limit."""


class StaleCount(InvalidInput):
    """A count is older than the item's latest."""


class UnknownInventory(InventoryError):
    """The stock has no row in this database."""


class UnknownOrder(InventoryError):
    """No order was frozen under this reference."""


class ReferenceConflict(InventoryError):
    """The reference was used before, with other lines or amounts."""


class ReadOnlyRecord(InventoryError):
    """Something other than the ledger tried to write its records."""


@dataclass(frozen=True)
class Shortage:
    inventory: Any  # An Inventory. The models raise these errors, so they are not imported here.
    wanted: int
    available: int

    def __str__(self) -> str:
        return _("%(inventory)s (wanted %(wanted)s, available %(available)s)") % vars(self)


class _ShortageError(InventoryError):
    _problem: Any

    def __init__(self, shortages: Sequence[Shortage]) -> None:
        super().__init__(shortages)
        self.shortages = list(shortages)

    def __str__(self) -> str:
        return f"{self._problem}: {_abridged([self._describe(line) for line in self.shortages])}."

    def _describe(self, line: Shortage) -> str:
        return str(line)


class OutOfStock(_ShortageError):
    """Too little is available. `shortages` has every short line.

    After a count, `orders` has the references of the orders that hold more than was counted.
    """

    _problem = gettext_lazy("Not enough stock")

    def __init__(self, shortages: Sequence[Shortage], orders: Sequence[str] = ()) -> None:
        super().__init__(shortages)
        self.orders = list(orders)

    def __str__(self) -> str:
        if not self.orders:
            return super().__str__()
        orders = _abridged([repr(order) for order in self.orders])
        advice = _("First amend or cancel the orders that hold it: %(orders)s.") % {
            "orders": orders
        }
        return f"{super().__str__()} {advice}"

    def _describe(self, line: Shortage) -> str:
        if not self.orders:
            return str(line)
        return _("%(inventory)s (held %(wanted)s, counted %(available)s)") % vars(line)


class CountTooLow(OutOfStock):
    """More has left the shelf since a count than the count found."""

    _problem = gettext_lazy("More has left the shelf since the count than was counted")

    def _describe(self, line: Shortage) -> str:
        return _("%(inventory)s (%(wanted)s gone, counted %(available)s)") % vars(line)


class ExcessDeduction(_ShortageError):
    """A deduction asks for more than the order holds. `shortages` has every such line."""

    _problem = "More than the order holds"


class AlreadyDeducted(_ShortageError):
    """An amendment goes below what is deducted.

    In each of the `shortages`, `wanted` is what is deducted and `available` is the new total.
    """

    _problem = "An order cannot shrink below what is deducted"

    def _describe(self, line: Shortage) -> str:
        return f"{line.inventory} (deducted {line.wanted}, new total {line.available})"


class ExcessRefund(_ShortageError):
    """A refund asks for more than the order has left. `shortages` has every such line."""

    _problem = "More than is left to refund"


class OrderStateError(InventoryError):
    """The order's state forbids the step. `reservation` is the `Reservation` as it stands."""

    _problem = "cannot take this step"

    def __init__(self, reservation: Any) -> None:
        super().__init__(reservation)
        self.reservation = reservation

    def __str__(self) -> str:
        return f"Order {self.reservation.reference!r} {self._problem}."


class OrderNotPaid(OrderStateError):
    """Nothing of the order has been deducted, so there is nothing to refund."""

    _problem = "has not been paid; cancel it with unfreeze()"


class OrderPaid(OrderStateError):
    """The order has been deducted, so only a refund can undo it."""

    _problem = "has been paid; cancel it with refund()"


class OrderRefunded(OrderStateError):
    """All of the order has been given back."""

    _problem = "has been refunded"


class OrderCancelled(OrderStateError):
    """The order's hold was freed by `unfreeze`."""

    _problem = "was cancelled and holds no stock; a new try needs a new reference"


class OrderExpired(OrderStateError):
    """The order's hold ran out, and was freed."""

    _problem = "has expired and holds no stock; a new try needs a new reference"
