"""The ledger's rules, in memory. A step returns whether it was new, or the name of its error."""

from collections import Counter
from dataclasses import dataclass, field

REFUSALS = {
    "frozen": "OrderNotPaid",
    "deducted": "OrderPaid",
    "refunded": "OrderRefunded",
    "unfrozen": "OrderCancelled",
    "expired": "OrderExpired",
}


@dataclass(eq=False)
class Order:
    first: Counter = field(default_factory=Counter)
    held: Counter = field(default_factory=Counter)
    overdue: bool = False
    paid: Counter = field(default_factory=Counter)
    returned: Counter = field(default_factory=Counter)
    freed_as: str = ""
    references: dict = field(default_factory=dict)

    @property
    def state(self):
        if self.held:
            return "frozen"
        if self.paid:
            return "deducted" if self.paid - self.returned else "refunded"
        return self.freed_as

    def free(self, state):
        self.held, self.freed_as = Counter(), state

    def refusal(self):
        return REFUSALS[self.freed_as or self.state]

    def repeat(self, key, lines, restock=True):
        """`lines` of None asks for everything, which is a repeat if the first time took that."""
        moved, was_everything, restocked = self.references[key]
        is_same = (moved == lines if lines else was_everything) and restock == restocked
        return False if is_same else "ReferenceConflict"


class Model:
    """Items are pairs of a SKU and a store."""

    def __init__(self):
        self.quantity = Counter()
        self.orders = {}
        self.references = {}
        self.corrections = Counter()
        self.counted_at = {}

    def frozen(self):
        return sum((each.held for each in self.orders.values()), Counter())

    def used(self):
        return sum((each.paid - each.returned for each in self.orders.values()), Counter())

    def available(self):
        return self.quantity - self.frozen() - self.used()

    def moved(self):
        """All that has come to each shelf or left it, which a count's correction has not."""
        total = self.quantity.copy()
        total.subtract(self.used())
        total.subtract(self.corrections)
        return total

    def overdue(self):
        return [each for each in self.orders.values() if each.held and each.overdue]

    def make_room(self, wanted, own=None):
        if wanted <= self.available():
            return True
        in_the_way = [each for each in self.overdue() if each.held & wanted and each is not own]
        if not wanted <= sum((each.held for each in in_the_way), self.available()):
            return False
        for each in in_the_way:
            each.free("expired")
        return True

    def adjust(self, changes):
        if not self.make_room(-Counter(changes)):
            return "OutOfStock"
        self.quantity.update(changes)
        return True

    def transfer(self, source, target, units, reference):
        keys = [("transfer", item, reference) for item in (source, target)]
        if earlier := [self.references[key] for key in keys if key in self.references]:
            return False if earlier == [(source, target, units)] * 2 else "ReferenceConflict"
        result = self.adjust({source: -units, target: units})
        if result is True:
            self.references.update(dict.fromkeys(keys, (source, target, units)))
        return result

    def count(self, counts, reference, at, moved_by_then):
        earlier = {item: self.references.get(("count", item, reference)) for item in counts}
        new = [item for item in counts if earlier[item] is None]
        if any(earlier[item] not in (None, counts[item]) for item in counts):
            return "ReferenceConflict"
        if any(self.counted_at.get(item, at) > at for item in new):
            return "StaleCount"
        changes = {i: counts[i] - moved_by_then[i] - self.corrections[i] for i in new}
        result = bool(new) and self.adjust(changes)
        if result is True:
            self.corrections.update(changes)
            self.counted_at.update(dict.fromkeys(new, at))
            self.references.update({("count", item, reference): counts[item] for item in new})
        return result

    def freeze(self, name, lines, overdue):
        if order := self.orders.get(name):
            if order.freed_as or order.state == "refunded":
                return order.refusal()
            if order.first != lines:
                return "ReferenceConflict"
            order.overdue &= overdue
            return False
        if not self.make_room(lines):
            return "OutOfStock"
        self.orders[name] = Order(lines, lines, overdue)
        return True

    def amend(self, order, totals, reference):
        if ("amend", reference) in order.references:
            return order.repeat(("amend", reference), totals)
        if not order.held:
            return order.refusal()
        if not order.paid <= totals:
            return "AlreadyDeducted"
        if not self.make_room(totals - order.paid - order.held, order):
            return "OutOfStock"
        order.held = totals - order.paid
        order.references["amend", reference] = totals, False, True
        return True

    def extend(self, order, overdue):
        if not order.held:
            return order.refusal()
        order.overdue = overdue
        return True

    def deduct(self, order, lines, reference):
        if reference and ("deduct", reference) in order.references:
            return order.repeat(("deduct", reference), lines)
        if order.freed_as:
            return order.refusal()
        if not (lines := lines or order.held):
            return False
        if not lines <= order.held:
            return "ExcessDeduction"
        order.held, order.paid = order.held - lines, order.paid + lines
        order.references["deduct", reference] = lines, not order.held, True
        return True

    def unfreeze(self, name):
        order = self.orders.get(name)
        if order and not order.held:
            return False if order.freed_as else order.refusal()
        self.orders.setdefault(name, Order()).free("unfrozen")
        return True

    def refund(self, order, lines, reference, restock):
        if not order.paid:
            return order.refusal()
        if reference and ("refund", reference) in order.references:
            return order.repeat(("refund", reference), lines, restock)
        left = order.paid - order.returned
        if order.state == "refunded":
            return False
        lines = lines or left
        if not lines <= left:
            return "ExcessRefund"
        order.returned = order.returned + lines
        order.references["refund", reference] = lines, lines == left, restock
        if not restock:
            self.quantity.subtract(lines)
        return bool(lines)
