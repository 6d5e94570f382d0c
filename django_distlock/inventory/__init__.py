"""A stock ledger that cannot oversell. It needs only the database.

The steps are in `ledger`, which Python imports on demand, once the models can be loaded.
"""

from django_distlock.inventory.exceptions import (
    AlreadyDeducted,
    ExcessDeduction,
    ExcessRefund,
    InvalidInput,
    InventoryError,
    OrderCancelled,
    OrderExpired,
    OrderNotPaid,
    OrderPaid,
    OrderRefunded,
    OrderStateError,
    OutOfStock,
    ReadOnlyRecord,
    ReferenceConflict,
    UnknownInventory,
    UnknownOrder,
)

__all__ = [
    "AlreadyDeducted",
    "ExcessDeduction",
    "ExcessRefund",
    "InvalidInput",
    "InventoryError",
    "OrderCancelled",
    "OrderExpired",
    "OrderNotPaid",
    "OrderPaid",
    "OrderRefunded",
    "OrderStateError",
    "OutOfStock",
    "ReadOnlyRecord",
    "ReferenceConflict",
    "UnknownInventory",
    "UnknownOrder",
    "ledger",
]
