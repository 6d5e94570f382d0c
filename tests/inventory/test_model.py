"""Random histories give the same results as a plain model."""

from collections import Counter
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from django_distlock.inventory import InventoryError, ledger
from django_distlock.inventory.models import Inventory, Reservation
from tests.support.databases import empty_tables

skus = st.sampled_from("aA")
orders = st.sampled_from(["o1", "o2", "O1", "o1 "])
baskets = st.lists(st.tuples(skus, st.integers(1, 3)), min_size=1, max_size=3)
REFUSALS = {
    "frozen": "OrderNotPaid",
    "deducted": "OrderPaid",
    "refunded": "OrderRefunded",
    "unfrozen": "OrderCancelled",
    "expired": "OrderExpired",
}


def summed(basket):
    return sum((Counter({sku: units}) for sku, units in basket), Counter())


@dataclass
class Order:
    state: str
    lines: Counter = field(default_factory=Counter)
    overdue: bool = False
    refunds: dict = field(default_factory=dict)

    def kept(self):
        return self.lines - sum(self.refunds.values(), Counter())


class Model:
    """Each step returns whether it changed anything, or the name of its error."""

    def __init__(self):
        self.quantity = Counter()
        self.orders = {}

    def held(self, state):
        return sum((each.kept() for each in self.orders.values() if each.state == state), Counter())

    def available(self):
        return self.quantity - self.held("frozen") - self.held("deducted")

    def overdue(self):
        return [each for each in self.orders.values() if each.state == "frozen" and each.overdue]

    def restock(self, sku, units):
        if self.available()[sku] + units < 0:
            return "OutOfStock"
        self.quantity[sku] += units
        return True

    def freeze(self, name, lines, overdue):
        if order := self.orders.get(name):
            if order.state not in ("frozen", "deducted"):
                return REFUSALS[order.state]
            return False if order.lines == lines else "ReferenceConflict"
        if not lines <= self.available():
            in_the_way = [each for each in self.overdue() if each.lines & lines]
            if not lines <= sum((each.lines for each in in_the_way), self.available()):
                return "OutOfStock"
            for each in in_the_way:
                each.state = "expired"
        self.orders[name] = Order("frozen", lines, overdue)
        return True

    def end_hold(self, name, state, repeats):
        order = self.orders.get(name)
        if order is None:
            return "UnknownOrder"
        if order.state != "frozen":
            return False if order.state in repeats else REFUSALS[order.state]
        order.state = state
        return True

    def refund(self, name, lines, reference):
        order = self.orders.get(name)
        if order is None:
            return "UnknownOrder"
        if order.state not in ("deducted", "refunded"):
            return REFUSALS[order.state]
        if lines and reference in order.refunds:
            return False if order.refunds[reference] == lines else "ReferenceConflict"
        if order.state == "refunded":
            return False
        if not lines <= order.kept():
            return "ExcessRefund"
        order.refunds[reference] = lines or order.kept()
        order.state = "deducted" if order.kept() else "refunded"
        return True


def outcome(step, *args, **options):
    try:
        return step(*args, **options).changed
    except InventoryError as refusal:
        return type(refusal).__name__


class Shop(RuleBasedStateMachine):
    @initialize(basket=baskets)
    def open(self, basket):
        """With one paid order, since chance alone seldom gets as far as a refund."""
        empty_tables()
        self.model = Model()
        self.items = {sku: ledger.restock(sku, 9) for sku in "aA"}
        self.model.quantity.update(a=9, A=9)
        self.freeze("o1", basket, overdue=False)
        self.deduct("o1")

    def pairs(self, basket):
        return [(self.items[sku], units) for sku, units in basket]

    @rule(sku=skus, units=st.integers(-7, 2).filter(bool))
    def restock(self, sku, units):
        assert outcome(ledger.restock, sku, units) == self.model.restock(sku, units)

    @rule(name=orders | st.uuids().map(str), basket=baskets, overdue=st.booleans())
    def freeze(self, name, basket, overdue):
        result = outcome(ledger.freeze, name, self.pairs(basket), expires_in=0 if overdue else 900)
        assert result == self.model.freeze(name, summed(basket), overdue)

    @rule(name=orders)
    def deduct(self, name):
        expected = self.model.end_hold(name, "deducted", ["deducted", "refunded"])
        assert outcome(ledger.deduct, name) == expected

    @rule(name=orders)
    def unfreeze(self, name):
        self.model.orders.setdefault(name, Order("frozen"))
        expected = self.model.end_hold(name, "unfrozen", ["unfrozen", "expired"])
        assert outcome(ledger.unfreeze, name) == expected

    @rule(name=orders)
    def refund(self, name):
        assert outcome(ledger.refund, name) == self.model.refund(name, Counter(), None)

    @rule(name=orders, basket=baskets, reference=st.sampled_from("rR"))
    def refund_in_part(self, name, basket, reference):
        result = outcome(ledger.refund, name, self.pairs(basket), reference=reference)
        assert result == self.model.refund(name, summed(basket), reference)

    @rule()
    def expire(self):
        overdue = self.model.overdue()
        assert ledger.expire() == len(overdue)
        for order in overdue:
            order.state = "expired"

    @invariant()
    def agrees_with_the_model(self):
        model = self.model
        columns = model.available(), model.held("frozen"), model.held("deducted")
        expected = {(sku, *(column[sku] for column in columns)) for sku in self.items}
        assert set(Inventory.objects.values_list("sku", "available", "frozen", "used")) == expected
        states = {name: order.state for name, order in model.orders.items()}
        assert dict(Reservation.objects.values_list("reference", "state")) == states

    def teardown(self):
        assert ledger.audit() == []


def test_random_histories(database):
    run_state_machine_as_test(Shop, settings=settings(max_examples=15, stateful_step_count=25))
