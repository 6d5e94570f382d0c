"""One signal for each step, sent after its commit and never for a repeat.

The sender is `Inventory`. All have `lines` (quantities by `Inventory` key) and `using`. An order's
steps add `reservation`, `restocked` adds `inventory`, and `transferred` adds `source` and `target`.
A step that takes a `reference` sends it, and `refunded` also sends `restock`.
"""

from django.dispatch import Signal

__all__ = [
    "amended",
    "counted",
    "deducted",
    "expired",
    "extended",
    "frozen",
    "refunded",
    "restocked",
    "transferred",
    "unfrozen",
]

restocked = Signal()
transferred = Signal()
counted = Signal()
frozen = Signal()
amended = Signal()
extended = Signal()
deducted = Signal()
unfrozen = Signal()
expired = Signal()
refunded = Signal()
