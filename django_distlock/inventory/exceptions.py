"""Why a step was refused. Whichever is raised, the step changed nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .models import Inventory, Reservation

_LINES_IN_MESSAGE = 20


class InventoryError(Exception):
    """The root of all the ledger's errors."""


class InvalidInput(InventoryError, ValueError):
    """An argument has the wrong type, or is past a limit."""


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
    inventory: "Inventory"
    wanted: int
    available: int

    def __str__(self) -> str:
        return f"{self.inventory} (wanted {self.wanted}, available {self.available})"


class _ShortageError(InventoryError):
    _problem: str

    def __init__(self, shortages: Sequence[Shortage]) -> None:
        super().__init__(shortages)
        self.shortages = list(shortages)

    def __str__(self) -> str:
        listed = [str(shortage) for shortage in self.shortages[:_LINES_IN_MESSAGE]]
        if unlisted := len(self.shortages) - len(listed):
            listed.append(f"and {unlisted} more")
        return f"{self._problem}: {', '.join(listed)}."


class OutOfStock(_ShortageError):
    """Too little is available. `shortages` has every short line."""

    _problem = "Not enough stock"


class ExcessRefund(_ShortageError):
    """A refund asks for more than the order has left. `shortages` has every such line."""

    _problem = "More than is left to refund"


class OrderStateError(InventoryError):
    """The order's state forbids the step. `reservation` is the order as it stands."""

    _problem = "cannot take this step"

    def __init__(self, reservation: "Reservation") -> None:
        super().__init__(reservation)
        self.reservation = reservation

    def __str__(self) -> str:
        return f"Order {self.reservation.reference!r} {self._problem}."


class OrderNotPaid(OrderStateError):
    _problem = "has not been paid; cancel it with unfreeze()"


class OrderPaid(OrderStateError):
    _problem = "has been paid; cancel it with refund()"


class OrderRefunded(OrderStateError):
    _problem = "has been refunded"


class OrderCancelled(OrderStateError):
    _problem = "was cancelled and holds no stock; a new try needs a new reference"


class OrderExpired(OrderStateError):
    _problem = "has expired and holds no stock; a new try needs a new reference"
