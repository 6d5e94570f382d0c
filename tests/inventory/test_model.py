"""Random histories give the same results as a plain model."""

from collections import Counter

import pytest
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_distlock.inventory import InventoryError, ledger
from django_distlock.inventory.models import Inventory, Reservation
from tests.inventory.plain_model import Model
from tests.support.databases import empty_tables

pytestmark = pytest.mark.slow

ITEMS = [("a", ""), ("A", ""), ("a", "York")]

items = st.sampled_from(ITEMS)
orders = st.sampled_from(["o1", "o1 ", "O1", "o2"])
baskets = st.lists(st.tuples(items, st.integers(1, 4)), min_size=1, max_size=3)
parts = st.lists(st.tuples(items, st.integers(1, 2)), min_size=1, max_size=2)
references = st.sampled_from(["r", "R", "r "])


def summed(basket):
    return sum((Counter({item: units}) for item, units in basket or ()), Counter())


def outcome(step, *args, **options):
    try:
        return step(*args, **options).changed
    except InventoryError as refusal:
        return type(refusal).__name__


class Shop(RuleBasedStateMachine):
    steps = ()

    @initialize()
    def open(self):
        """With orders under way, since chance alone seldom gets as far as a refund."""
        empty_tables()
        self.model, self.steps, self.moments = Model(), [], []
        self.items = {(sku, store): ledger.restock(sku, 8, store=store) for sku, store in ITEMS}
        self.model.quantity.update(dict.fromkeys(ITEMS, 8))
        for name in ("o1", "o1 ", "O1"):
            self.freeze(name, [(item, 2) for item in ITEMS], overdue=name != "o1")
        self.deduct("o1", None, None)
        self.deduct("o1 ", [(item, 1) for item in ITEMS], "first")

    def pairs(self, basket):
        return basket and [(self.items[item], units) for item, units in basket]

    def check(self, real, modelled):
        self.steps.append((real, modelled))
        self.moments.append((timezone.now(), self.model.moved()))
        assert real() == modelled()

    def check_order(self, step, name, real, *args):
        def modelled():
            order = self.model.orders.get(name)
            return getattr(self.model, step)(order, *args) if order else "UnknownOrder"

        self.check(lambda: outcome(getattr(ledger, step), name, **real), modelled)

    @precondition(lambda self: self.steps)
    @rule(data=st.data())
    def repeat_late(self, data):
        self.check(*self.steps[data.draw(st.integers(0, len(self.steps) - 1))])

    @rule(item=items, units=st.integers(-7, 4).filter(bool))
    def restock(self, item, units):
        self.check(
            lambda: outcome(ledger.restock, item[0], units, store=item[1]),
            lambda: self.model.adjust({item: units}),
        )

    @rule(stores=st.permutations(["", "York"]), units=st.integers(1, 7), reference=references)
    def transfer(self, stores, units, reference):
        options = {"source": stores[0], "target": stores[1], "reference": reference}
        self.check(
            lambda: outcome(ledger.transfer, "a", units, **options),
            lambda: self.model.transfer(("a", stores[0]), ("a", stores[1]), units, reference),
        )

    @rule(
        counts=st.dictionaries(st.sampled_from("aA"), st.integers(0, 8), min_size=1),
        reference=references | st.uuids().map(str),
        steps_ago=st.integers(0, 6),
    )
    def count(self, counts, reference, steps_ago):
        then = self.moments[-min(steps_ago, len(self.moments))] if steps_ago else None
        by_item = {(sku, ""): units for sku, units in counts.items()}

        def now():
            return timezone.now(), self.model.moved()

        def real():
            result = outcome(ledger.count, counts, reference=reference, at=then and then[0])
            return "refused" if isinstance(result, str) else result

        def modelled():  # A count that is both short and in conflict may name either.
            result = self.model.count(by_item, reference, *then or now())
            return "refused" if isinstance(result, str) else result

        self.check(real, modelled)

    @rule(name=orders | st.uuids().map(str), basket=baskets, overdue=st.booleans())
    def freeze(self, name, basket, overdue):
        seconds = 0 if overdue else 900
        self.check(
            lambda: outcome(ledger.freeze, name, self.pairs(basket), expires_in=seconds),
            lambda: self.model.freeze(name, summed(basket), overdue),
        )

    @rule(name=orders, basket=baskets, whole=st.booleans(), reference=references)
    def amend(self, name, basket, whole, reference):
        basket = basket + [(item, 1) for item in ITEMS if whole]
        real = {"lines": self.pairs(basket), "reference": reference}
        self.check_order("amend", name, real, summed(basket), reference)

    @rule(name=orders, overdue=st.booleans())
    def extend(self, name, overdue):
        self.check_order("extend", name, {"expires_in": 0 if overdue else 900}, overdue)

    @rule(name=orders, part=st.none() | parts, reference=st.none() | references)
    def deduct(self, name, part, reference):
        reference = reference or (part and "part")
        real = {"lines": self.pairs(part), "reference": reference}
        self.check_order("deduct", name, real, summed(part), reference)

    @rule(name=orders)
    def unfreeze(self, name):
        self.check(lambda: outcome(ledger.unfreeze, name), lambda: self.model.unfreeze(name))

    @rule(
        name=orders, part=st.none() | parts, reference=st.none() | references, restock=st.booleans()
    )
    def refund(self, name, part, reference, restock):
        reference = reference or (part and "part")
        real = {"lines": self.pairs(part), "reference": reference, "restock": restock}
        self.check_order("refund", name, real, summed(part), reference, restock)

    @rule(item=st.sampled_from(ITEMS[:2]), units=st.integers(0, 8), steps_ago=st.integers(1, 6))
    def count_late(self, item, units, steps_ago):
        """A rule of its own, or few histories would have two late counts of one item."""
        self.count({item[0]: units}, f"late {len(self.steps)}", steps_ago)

    @rule()
    def expire(self):
        overdue = self.model.overdue()
        assert ledger.expire() == len(overdue)
        for order in overdue:
            order.free("expired")

    @invariant()
    def agrees_with_the_model(self):
        model = self.model
        columns = model.available(), model.frozen(), model.used()
        expected = {(*item, *(column[item] for column in columns)) for item in ITEMS}
        stored = Inventory.objects.values_list("sku", "store", "available", "frozen", "used")
        assert set(stored) == expected
        assert {
            order.reference: (order.state, order.is_overdue) for order in Reservation.objects.all()
        } == {name: (each.state, each in model.overdue()) for name, each in model.orders.items()}

    def teardown(self):
        assert ledger.audit() == []


def test_random_histories(database):
    run_state_machine_as_test(Shop, settings=settings(max_examples=15, stateful_step_count=25))
