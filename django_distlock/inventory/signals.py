"""One signal for each step, sent after its commit and never for a repeat.

The sender is `Inventory`. All have `lines` (quantities by `Inventory` key) and `using`; `restocked`
has `inventory`, and the others have `reservation`. `restocked` and `refunded` add `reference`.
"""

from django.dispatch import Signal

__all__ = ["deducted", "expired", "frozen", "refunded", "restocked", "unfrozen"]

restocked = Signal()
frozen = Signal()
deducted = Signal()
unfrozen = Signal()
expired = Signal()
refunded = Signal()
