from functools import partial

import pytest
from django.utils import timezone

from django_distlock import held_locks
from django_distlock.inventory import ledger
from django_distlock.inventory.models import Reservation
from tests.shop.helpers import EMAIL, at_once, counters, reference_in
from tests.support.waiting import wait_until


@pytest.fixture
def stock(new_product):
    return new_product(5, "Salt & pepper")


@pytest.fixture
def order(shopper, stock):
    """The path of an unpaid order for two."""
    shopper.add([(stock.sku, 2)])
    return shopper.place_order()


def test_pay_then_refund(shopper, stock, order):
    page = shopper.get(order).text
    assert "Awaiting payment" in page
    assert "$5.00" in page

    shopper.submit(f"{order}pay/")
    assert counters(stock) == (3, 0, 2)
    shopper.submit(f"{order}cancel/")
    assert "has been paid for already" in shopper.get(order).text
    assert counters(stock) == (3, 0, 2)

    at_once([partial(shopper.submit, f"{order}refund/")] * 4)
    assert "Refunded" in shopper.get(order).text
    assert counters(stock) == (5, 0, 0)


def test_a_cancelled_order_cannot_be_paid_or_refunded(shopper, stock, order):
    shopper.submit(f"{order}cancel/")
    late = shopper.post(f"{order}pay/")
    shopper.submit(f"{order}refund/")

    assert late.status_code == 409
    assert "was cancelled" in late.text
    assert "was not paid" in shopper.get(order).text
    assert counters(stock) == (5, 0, 0)


def test_many_payments_give_one_deduction_and_one_receipt(demo, shopper, stock, order):
    subject = f"Subject: Receipt for order {reference_in(order)[:8].upper()}"
    for _ in range(2):  # The second burst comes after the first's task has ended.
        at_once([partial(shopper.submit, f"{order}pay/")] * 8)
        wait_until(lambda: subject in demo.output and not held_locks("send_receipt"))

    assert demo.output.count(subject) == 1
    assert "2 x Salt & pepper: $5.00" in demo.output.partition(subject)[2]
    assert counters(stock) == (3, 0, 2)


def test_beat_frees_an_overdue_hold_and_paying_is_then_too_late(shopper, stock, order):
    reservation = Reservation.objects.get(reference=reference_in(order))
    assert reservation.expires_at is not None
    ledger.extend(reservation.reference, expires_in=0)
    wait_until(lambda: counters(stock) == (5, 0, 0), interval=0.1)

    late = shopper.post(f"{order}pay/")

    assert late.status_code == 409
    assert "Too late to pay" in late.text
    assert "The hold ran out" in shopper.get(order).text
    assert counters(stock) == (5, 0, 0)


def test_paying_just_after_the_time_is_refused_without_waiting_for_beat(shopper, stock, order):
    Reservation.objects.filter(reference=reference_in(order)).update(expires_at=timezone.now())
    assert shopper.post(f"{order}pay/").status_code == 409
    assert counters(stock) == (5, 0, 0)


def test_a_visitor_reaches_only_their_own_orders(demo, shopper, stock, order):
    with demo.shopper() as other:
        assert other.get(order).status_code == 404
        assert other.get(f"{order}refund/confirm/").status_code == 404
        for step in ("pay", "cancel", "refund"):
            assert other.post(f"{order}{step}/").status_code == 404
        assert other.submit(f"/checkout/{reference_in(order)}/", **EMAIL) == "/cart/"
        assert order not in other.get("/orders/").text
    assert order in shopper.get("/orders/").text
    assert counters(stock) == (3, 2, 0)


def test_following_a_link_changes_nothing(shopper, stock, order):
    for step in ("pay", "cancel", "refund"):
        assert shopper.get(f"{order}{step}/").headers["Location"] == order
    assert counters(stock) == (3, 2, 0)
