import datetime
import pickle

import pytest
from django.db import transaction
from django.utils import timezone

from django_distlock.inventory import (
    ExcessRefund,
    InventoryError,
    OrderCancelled,
    OrderExpired,
    OrderNotPaid,
    OrderPaid,
    OrderRefunded,
    OutOfStock,
    ReferenceConflict,
    UnknownInventory,
    UnknownOrder,
    ledger,
)
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation
from tests.inventory.helpers import counters, everything, only_on, short_lines

pytestmark = pytest.mark.oldest

REPEAT = "repeat"
STEPS = ("freeze", "deduct", "unfreeze", "refund")
OUTCOMES = {
    "unknown": ("frozen", UnknownOrder, "unfrozen", UnknownOrder),
    "frozen": (REPEAT, "deducted", "unfrozen", OrderNotPaid),
    "overdue": (REPEAT, "deducted", "unfrozen", OrderNotPaid),
    "deducted": (REPEAT, REPEAT, OrderPaid, "refunded"),
    "refunded": (OrderRefunded, REPEAT, OrderRefunded, REPEAT),
    "unfrozen": (OrderCancelled, OrderCancelled, REPEAT, OrderCancelled),
    "never frozen": (OrderCancelled, OrderCancelled, REPEAT, OrderCancelled),
    "expired": (OrderExpired, OrderExpired, REPEAT, OrderExpired),
}
HISTORIES = {
    "unknown": [],
    "frozen": ["freeze"],
    "overdue": ["freeze briefly"],
    "deducted": ["freeze", "deduct"],
    "refunded": ["freeze", "deduct", "refund"],
    "unfrozen": ["freeze", "unfreeze"],
    "never frozen": ["unfreeze"],
    "expired": ["freeze briefly", "expire"],
}
COUNTERS = {
    "frozen": (8, 2, 0),
    "deducted": (8, 0, 2),
    "refunded": (10, 0, 0),
    "unfrozen": (10, 0, 0),
}


def take(step, order, item):
    match step:
        case "freeze":
            return ledger.freeze(order, {item: 2})
        case "freeze briefly":
            return ledger.freeze(order, {item: 2}, expires_in=0)
        case "expire":
            return ledger.expire()
    return getattr(ledger, step)(order)


@pytest.mark.parametrize("state", OUTCOMES)
def test_every_step_from_every_state(database, state):
    for step, outcome in zip(STEPS, OUTCOMES[state], strict=True):
        item = ledger.restock(step, 10)
        for earlier in HISTORIES[state]:
            take(earlier, step, item)
        before = everything()
        if outcome in COUNTERS:
            order = take(step, step, item)
            assert (order.state, order.changed) == (outcome, True)
            assert Reservation.objects.get(reference=step).state == outcome
            assert counters(item) == COUNTERS[outcome]
            continue
        if outcome == REPEAT:
            assert take(step, step, item).changed is False
        else:
            with pytest.raises(outcome, match=repr(step)):
                take(step, step, item)
        assert everything() == before
    assert ledger.audit() == []


def test_the_log_tells_the_life_of_an_order(mug, cap):
    started = timezone.now()
    order = ledger.freeze("o", [(mug, 1), (cap, 3), (mug, 1)], expires_in=900)
    assert order.lines() == {mug: 2, cap: 3}
    assert order.refundable() == {}
    ledger.deduct("o")
    ledger.refund("o", {cap: 1}, reference="r")
    assert order.refundable() == {mug: 2, cap: 2}
    ledger.refund("o")
    assert list(cap.operations.order_by("pk").values_list("kind", "quantity", "reference")) == [
        ("restock", 5, ""),
        ("freeze", 3, ""),
        ("deduct", 3, ""),
        ("refund", 1, "r"),
        ("refund", 2, ""),
    ]
    assert all(started <= row.created_at <= timezone.now() for row in order.operations.all())
    assert (counters(mug), counters(cap)) == ((10, 0, 0), (5, 0, 0))


def test_a_repeated_freeze_keeps_its_deadline_and_needs_the_same_lines(mug, cap):
    first = ledger.freeze("o", {mug: 2, cap: 1}, expires_in=datetime.timedelta(minutes=1))
    again = ledger.freeze("o", [(cap, 1), (mug, 1), (mug, 1)], expires_in=3600)
    assert (again, again.expires_at) == (first, first.expires_at)
    for other in ({mug: 2}, {mug: 3, cap: 1}):
        with pytest.raises(ReferenceConflict):
            ledger.freeze("o", other)


def test_out_of_stock_lists_every_short_line_and_changes_nothing(mug, cap):
    pen = ledger.restock("PEN", 1)
    before = everything()
    with pytest.raises(OutOfStock, match=r"MUG \(wanted 11, available 10\), PEN") as refusal:
        ledger.freeze("o", {pen: 2, cap: 5, mug: 11})
    assert short_lines(refusal.value) == [(mug, 11, 10), (pen, 2, 1)]
    assert everything() == before
    assert ledger.freeze("o", {cap: 5}).changed


def test_one_item_on_two_lines_is_summed_then_refused(database):
    last = ledger.restock("LAST", 1)
    with pytest.raises(OutOfStock) as refusal:
        ledger.freeze("o", [(last, 1), (Inventory.objects.get(), 1)])
    assert short_lines(refusal.value) == [(last, 2, 1)]


def test_a_stale_instance_decides_nothing(mug):
    ledger.freeze("first", {mug: 10})
    assert mug.available == 10
    with pytest.raises(OutOfStock):
        ledger.freeze("second", {mug: 1})


def test_stock_without_a_row_is_refused(mug):
    before = everything()
    ghost = Inventory(pk=mug.pk + 1000)
    for lines in ({ghost: 1}, {mug: 1, ghost: 1}):
        with pytest.raises(UnknownInventory, match=str(ghost.pk)):
            ledger.freeze("o", lines)
    assert everything() == before


def test_the_callers_transaction_survives_refusals(mug, cap):
    with transaction.atomic():
        ledger.freeze("kept", {mug: 1})
        for refused in (
            lambda: ledger.freeze("short", {mug: 1, cap: 6}),
            lambda: ledger.freeze("ghost", {mug: 1, Inventory(pk=10**9): 1}),
            lambda: ledger.freeze("kept", {mug: 2}),
            lambda: ledger.refund("kept"),
            lambda: ledger.restock("CAP", -6),
        ):
            with pytest.raises(InventoryError):
                refused()
        ledger.deduct("kept")
    assert (counters(mug), counters(cap)) == ((9, 0, 1), (5, 0, 0))
    assert Reservation.objects.get().reference == "kept"
    assert ledger.audit() == []


def test_steps_roll_back_with_the_callers_transaction(mug):
    before = everything()
    with transaction.atomic():
        ledger.freeze("o", {mug: 1})
        ledger.deduct("o")
        transaction.set_rollback(True)
    assert everything() == before


class TestPartialRefunds:
    @pytest.fixture(autouse=True)
    def paid(self, mug, cap):
        ledger.freeze("o", {mug: 4})
        ledger.deduct("o")

    def test_a_reference_makes_a_repeat_harmless(self, mug):
        assert ledger.refund("o", {mug: 1}, reference="a").state == "deducted"
        assert not ledger.refund("o", {mug: 1}, reference="a").changed
        assert ledger.refund("o", {mug: 3}, reference="A").state == "refunded"
        assert not ledger.refund("o", {mug: 1}, reference="a").changed
        assert counters(mug) == (10, 0, 0)

    def test_a_reference_cannot_change_its_amounts(self, mug):
        ledger.refund("o", {mug: 1}, reference="a")
        for other in ({mug: 2}, None):
            with pytest.raises(ReferenceConflict):
                ledger.refund("o", other, reference="a")
        assert ledger.refund("o", reference="rest").changed
        assert not ledger.refund("o", reference="rest").changed
        with pytest.raises(ReferenceConflict):
            ledger.refund("o", {mug: 2}, reference="a")

    def test_a_reference_belongs_to_its_order(self, mug):
        ledger.freeze("other", {mug: 4})
        ledger.deduct("other")
        assert ledger.refund("o", {mug: 1}, reference="1").changed
        assert ledger.refund("other", {mug: 2}, reference="1").changed
        assert ledger.restock("MUG", 5, reference="1").changed

    def test_no_more_comes_back_than_was_deducted(self, mug, cap):
        ledger.refund("o", {mug: 3}, reference="a")
        with pytest.raises(ExcessRefund) as refusal:
            ledger.refund("o", {mug: 2, cap: 1}, reference="b")
        assert short_lines(refusal.value) == [(mug, 2, 1), (cap, 1, 0)]
        assert counters(mug) == (9, 0, 1)


def test_counters_changed_behind_the_ledger_stop_a_step(mug):
    ledger.freeze("o", {mug: 2})
    Inventory.objects.update(frozen=0, available=10)
    with pytest.raises(InventoryError, match="inventory audit"):
        ledger.deduct("o")
    assert not InventoryOperation.objects.filter(kind="deduct").exists()


@only_on("sqlite")
def test_errors_pickle(mug):
    ledger.unfreeze("cancelled")
    for order in ("cancelled", "short"):
        with pytest.raises(InventoryError) as refusal:
            ledger.freeze(order, {mug: 11})
        copy = pickle.loads(pickle.dumps(refusal.value))
        assert (type(copy), str(copy)) == (refusal.type, str(refusal.value))
        assert vars(copy) == vars(refusal.value)
