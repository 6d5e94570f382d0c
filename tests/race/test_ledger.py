"""Any two steps of the ledger end as if one had gone first, and never deadlock."""

import os
from itertools import combinations_with_replacement

import pytest

from django_distlock.inventory import InventoryError, _transactions, ledger
from django_distlock.inventory.models import Inventory, Reservation
from django_distlock.testing import race
from tests.race.helpers import SWITCHES, on_servers

ONCE = {"reference": "race"}

# Each acts on an overdue order that holds 3 of 5 in each store, and has paid for 1.
STEPS = {
    "amend": lambda here, there: ledger.amend("order", {here: 5, there: 1}, **ONCE),
    "extend": lambda here, there: ledger.extend("order", expires_in=None),
    "freeze-again": lambda here, there: ledger.freeze("order", {here: 3, there: 3}, expires_in=900),
    "deduct-part": lambda here, there: ledger.deduct("order", {here: 2, there: 1}, **ONCE),
    "scrap": lambda here, there: ledger.refund("order", {here: 1}, restock=False, **ONCE),
    "transfer": lambda here, there: ledger.transfer("MUG", 3, source="", target="York", **ONCE),
    "count": lambda here, there: ledger.count({"MUG": 1}, **ONCE),
    "write-off": lambda here, there: ledger.restock("MUG", -3, **ONCE),
    "restock": lambda here, there: ledger.restock("MUG", 1),
    "rival": lambda here, there: ledger.freeze("rival", {there: 3, here: 3}),
    "deduct": lambda here, there: ledger.deduct("order"),
    "unfreeze": lambda here, there: ledger.unfreeze("order"),
    "refund": lambda here, there: ledger.refund("order"),
    "expire": lambda here, there: ledger.expire(),
}
PAIRS = list(combinations_with_replacement(STEPS, 2))
if "RACE_SWITCHES" not in os.environ:  # All take minutes. These have each step at least once.
    PAIRS = [
        *[("deduct", "unfreeze"), ("deduct-part", "expire"), ("unfreeze", "expire")],
        *[("extend", "write-off"), ("freeze-again", "count"), ("scrap", "refund")],
        *[("amend", "rival"), ("transfer", "restock")],
    ]


def outcome(step, items):
    try:
        result = STEPS[step](*items)
    except InventoryError as refusal:
        return type(refusal).__name__
    return bool(getattr(result, "changed", result))


def ending():
    orders = [(each.state, each.is_overdue) for each in Reservation.objects.order_by("reference")]
    return orders, list(Inventory.objects.order_by("pk").values_list("available", "frozen", "used"))


@on_servers
@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
def test_two_steps_end_as_if_one_went_first(database, pair, monkeypatch):
    monkeypatch.setattr(_transactions, "_ATTEMPTS", 1)  # A retry would hide a deadlock.
    items = [ledger.restock("MUG", 5, store=store) for store in ("", "York")]
    ledger.freeze("order", dict.fromkeys(items, 3), expires_in=0)
    ledger.deduct("order", {items[0]: 1}, reference="first")
    callers = [lambda step=step: outcome(step, items) for step in pair]
    in_turn = []

    def check(results):
        assert ledger.audit() == []
        if len(in_turn) < 2:  # The orders with no switch come first.
            in_turn.append((results, ending()))
        elif not (pair[1] == "expire" and results[1] is False):  # It skips a locked order.
            assert (results, ending()) in in_turn

    race(*callers, check=check, switches=SWITCHES)
