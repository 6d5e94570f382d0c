"""Amending an order, and paying for it or taking it back in parts."""

import pickle

import pytest
from django.db import transaction

from django_distlock.inventory import (
    AlreadyDeducted,
    ExcessDeduction,
    ExcessRefund,
    OrderCancelled,
    OrderExpired,
    OrderPaid,
    OutOfStock,
    ReferenceConflict,
    UnknownInventory,
    UnknownOrder,
    _history,
    ledger,
)
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import counters, everything, only_on, short_lines


@pytest.fixture(autouse=True)
def order(mug):
    yield ledger.freeze("o", {mug: 3}, expires_in=0)
    assert ledger.audit() == []


class TestAmend:
    def test_the_totals_become_the_lines(self, order, mug, cap):
        amended = ledger.amend("o", {mug: 1, cap: 2}, reference="a")
        assert (amended.changed, amended.expires_at) == (True, order.expires_at)
        assert (counters(mug), counters(cap)) == ((9, 1, 0), (3, 2, 0))
        ledger.amend("o", {mug: 0, cap: 5}, reference="b")
        assert order.lines() == order.held() == {cap: 5}
        assert not ledger.freeze("o", {mug: 3}).changed
        ledger.deduct("o")
        assert (counters(mug), counters(cap)) == ((10, 0, 0), (0, 0, 5))

    def test_a_late_repeat_undoes_nothing_even_if_it_moved_nothing(self, order, mug):
        for reference, units in (("same", 3), ("more", 4), ("less", 1)):
            assert ledger.amend("o", {mug: units}, reference=reference).changed
        ledger.freeze("rival", {mug: 9})
        for reference, units in (("same", 3), ("more", 4)):
            assert not ledger.amend("o", {mug: units}, reference=reference).changed
        with pytest.raises(ReferenceConflict, match="'more' of order 'o'"):
            ledger.amend("o", {mug: 1}, reference="more")
        assert order.lines() == {mug: 1}

    def test_refusals_change_nothing(self, mug, cap):
        ledger.deduct("o", {mug: 2}, reference="parcel")
        before = everything()
        with pytest.raises(OutOfStock) as refusal:
            ledger.amend("o", {mug: 11, cap: 1}, reference="a")
        assert short_lines(refusal.value) == [(mug, 8, 7)]  # Its own overdue hold is no help.
        with pytest.raises(AlreadyDeducted, match=r"MUG \(deducted 2, new total 0\)") as refusal:
            ledger.amend("o", {cap: 1}, reference="a")
        assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
        with pytest.raises(UnknownInventory):
            ledger.amend("o", {mug: 3, Inventory(pk=10**9): 1}, reference="a")
        with pytest.raises(UnknownOrder):
            ledger.amend("unknown", {mug: 1}, reference="a")
        assert everything() == before

    @only_on("mariadb")
    def test_a_payment_between_its_unlocked_reads_is_named_as_the_cause(self, mug, monkeypatch):
        def pay_first(*args):
            monkeypatch.undo()
            ledger.deduct("o")
            return _history.of(*args)

        monkeypatch.setattr(_history, "of", pay_first)
        with transaction.atomic(), pytest.raises(OrderPaid) as refusal:
            ledger.amend("o", {mug: 1}, reference="a")
        assert refusal.value.reservation.state == "deducted"

    @only_on("sqlite")
    def test_shrinking_to_what_is_deducted_completes_the_order(self, mug):
        ledger.deduct("o", {mug: 2}, reference="parcel")
        assert ledger.amend("o", {mug: 2}, reference="a").state == "deducted"
        assert not ledger.deduct("o").changed
        with pytest.raises(OrderPaid):
            ledger.amend("o", {mug: 3}, reference="b")


class TestDeductInPart:
    def test_the_rest_stays_frozen(self, order, mug):
        assert ledger.deduct("o", {mug: 1}, reference="a").state == "frozen"
        assert not ledger.deduct("o", {mug: 1}, reference="a").changed
        assert (order.held(), order.refundable()) == ({mug: 2}, {mug: 1})
        for other in ({mug: 2}, None):
            with pytest.raises(ReferenceConflict):
                ledger.deduct("o", other, reference="a")
        with pytest.raises(ExcessDeduction) as refusal:
            ledger.deduct("o", {mug: 3}, reference="b")
        assert short_lines(refusal.value) == [(mug, 3, 2)]
        assert ledger.deduct("o").state == "deducted"
        assert counters(mug) == (7, 0, 3)

    @pytest.mark.parametrize(
        ("free", "error"),
        [(lambda: ledger.unfreeze("o"), OrderCancelled), (ledger.expire, OrderExpired)],
    )
    def test_only_the_rest_is_freed_and_cannot_be_paid_for(self, order, mug, free, error):
        ledger.deduct("o", {mug: 1}, reference="a")
        free()
        order.refresh_from_db()
        assert (order.state, counters(mug)) == ("deducted", (9, 0, 1))
        for late in (
            lambda: ledger.deduct("o"),
            lambda: ledger.deduct("o", {mug: 1}, reference="b"),
            lambda: ledger.freeze("o", {mug: 3}),
            lambda: ledger.extend("o", expires_in=900),
        ):
            with pytest.raises(error):
                late()
        assert not ledger.deduct("o", {mug: 1}, reference="a").changed
        assert not ledger.unfreeze("o").changed
        assert ledger.refund("o").state == "refunded"
        assert counters(mug) == (10, 0, 0)

    def test_each_parcel_can_be_refunded_while_the_rest_is_frozen(self, mug):
        for parcel in "ab":
            ledger.deduct("o", {mug: 1}, reference=parcel)
            with pytest.raises(ExcessRefund):
                ledger.refund("o", {mug: 2}, reference="too much")
            refunded = ledger.refund("o")
            assert (refunded.state, refunded.changed) == ("frozen", True)
            assert not ledger.refund("o").changed
        assert counters(mug) == (9, 1, 0)
        assert ledger.unfreeze("o").state == "refunded"

    @only_on("sqlite")
    @pytest.mark.parametrize("restock", [True, False])
    def test_a_late_repeat_of_a_refund_leaves_the_next_parcel(self, mug, restock):
        def refunds():
            return [ledger.refund("o", reference=each, restock=restock).changed for each in "rs"]

        ledger.deduct("o", {mug: 1}, reference="a")
        assert refunds() == [True, False]
        ledger.deduct("o")
        assert refunds() == [False, False]
        assert counters(mug) == (7 + restock, 0, 2)


def test_damaged_goods_do_not_go_back_on_sale(order, mug):
    ledger.deduct("o")
    for changed in (True, False):
        assert ledger.refund("o", {mug: 1}, reference="r", restock=False).changed is changed
    with pytest.raises(ReferenceConflict, match="had restock=False"):
        ledger.refund("o", {mug: 1}, reference="r")
    assert (counters(mug), order.refundable()) == ((7, 0, 2), {mug: 2})
    assert ledger.refund("o", restock=False).state == "refunded"
    assert Inventory.objects.get().quantity == 7
