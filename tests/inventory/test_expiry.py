import datetime
import zoneinfo
from contextlib import nullcontext

import pytest
from django.db import transaction
from django.utils import timezone

from django_distlock.inventory import (
    OrderCancelled,
    OrderExpired,
    OrderPaid,
    OutOfStock,
    UnknownOrder,
    _sql,
    ledger,
)
from django_distlock.inventory.models import Reservation
from tests.inventory.helpers import counters, everything, only_on, short_lines

in_and_out_of_a_transaction = pytest.mark.parametrize("block", [nullcontext, transaction.atomic])


def states():
    return dict(Reservation.objects.values_list("reference", "state"))


def test_expire_frees_only_overdue_holds(mug, cap):
    assert ledger.freeze("overdue", {mug: 1, cap: 1}, expires_in=0).is_overdue
    ledger.freeze("overdue too", {mug: 2}, expires_in=0)
    assert not ledger.freeze("in time", {mug: 1}, expires_in=900).is_overdue
    assert not ledger.freeze("for ever", {mug: 1}).is_overdue
    ledger.freeze("paid late", {mug: 1}, expires_in=0)
    assert not ledger.deduct("paid late").is_overdue
    assert [ledger.expire(), ledger.expire()] == [2, 0]
    assert (counters(mug), counters(cap)) == ((7, 2, 1), (5, 0, 0))
    assert ledger.audit() == []


@only_on("sqlite")
def test_expire_works_through_a_backlog(database):
    item = ledger.restock("MUG", 450)
    for number in range(450):
        ledger.freeze(number, {item: 1}, expires_in=0)
    assert ledger.expire() == 450
    assert counters(item) == (450, 0, 0)


@in_and_out_of_a_transaction
def test_an_overdue_hold_gives_way_to_a_buyer(mug, cap, block):
    ledger.freeze("overdue", {mug: 9, cap: 2}, expires_in=0)
    ledger.freeze("elsewhere", {cap: 1}, expires_in=0)
    with block():
        ledger.freeze("buyer", {mug: 10})
    assert states() == {"overdue": "expired", "elsewhere": "frozen", "buyer": "frozen"}
    assert (counters(mug), counters(cap)) == ((0, 10, 0), (4, 1, 0))
    with pytest.raises(OrderExpired, match="has expired"):
        ledger.deduct("overdue")
    assert ledger.audit() == []


@in_and_out_of_a_transaction
def test_an_overdue_hold_stays_unless_freeing_it_helps(mug, block):
    ledger.freeze("overdue", {mug: 4}, expires_in=0)
    with block():
        ledger.freeze("fits", {mug: 5})
        before = everything()
        with pytest.raises(OutOfStock) as refusal:
            ledger.freeze("too big", {mug: 6})
    assert short_lines(refusal.value) == [(mug, 6, 5)]
    assert everything() == before
    assert ledger.deduct("overdue").changed


@only_on("mariadb")
def test_buyers_who_must_lock_overdue_holds_keep_their_number_small(database):
    item = ledger.restock("MUG", 1000)
    for number in range(101):
        ledger.freeze(number, {item: 1}, expires_in=0)
    with transaction.atomic():
        ledger.freeze("buyer", {item: 1})
    assert counters(item) == (999, 1, 0)


def test_extend_sets_the_deadline_and_is_logged(mug):
    order = ledger.freeze("o", {mug: 10}, expires_in=0)
    extended = ledger.extend("o", expires_in=900)
    order.refresh_from_db()
    assert extended.changed
    assert 800 < (order.expires_at - timezone.now()).total_seconds() <= 900
    with pytest.raises(OutOfStock):
        ledger.freeze("rival", {mug: 1})
    assert [ledger.extend("o", expires_in=None).changed for _ in range(2)] == [True, False]
    assert Reservation.objects.get().expires_at is None
    entries = order.operations.filter(kind="extend").order_by("pk")
    assert [entry.reason[:5] for entry in entries] == ["Until", "No ex"]
    assert (counters(mug), ledger.audit()) == ((0, 10, 0), [])


def test_a_hold_that_is_gone_cannot_be_extended(mug):
    expired = ledger.freeze("expired", {mug: 10}, expires_in=0)
    cancelled = ledger.freeze("cancelled", {mug: 1})
    ledger.freeze("paid", {mug: 1})
    ledger.unfreeze("cancelled")
    ledger.deduct("paid")
    before = everything()
    for order, error in ((expired, OrderExpired), (cancelled, OrderCancelled)):
        with pytest.raises(error):
            ledger.extend(order.reference, expires_in=900)
    for name, error in (("paid", OrderPaid), ("unknown", UnknownOrder)):
        with pytest.raises(error):
            ledger.extend(name, expires_in=900)
    assert everything() == before


def test_freezing_an_overdue_hold_again_starts_its_time_again(mug):
    ledger.freeze("o", {mug: 10}, expires_in=0)
    again = ledger.freeze("o", {mug: 10}, expires_in=900)
    assert (again.changed, again.is_overdue) == (False, False)
    with pytest.raises(OutOfStock):
        ledger.freeze("rival", {mug: 1})
    assert ledger.deduct("o").changed


@in_and_out_of_a_transaction
def test_an_overdue_hold_gives_way_to_every_step(database, block):
    for name, step in steps_that_take(4).items():
        item = ledger.restock(name, 5)
        ledger.freeze(name, {item: 1}, expires_in=0 if name == "amend" else None)
        ledger.freeze(f"overdue {name}", {item: 3}, expires_in=0)
        with block():
            before = everything()
            with pytest.raises(OutOfStock):
                steps_that_take(5)[name](item)
            assert everything() == before
            assert step(item).changed
        assert (states()[name], states()[f"overdue {name}"]) == ("frozen", "expired")
        assert counters(item)[0] == 0
    assert ledger.audit() == []


def steps_that_take(units):
    """From an item of 5, of which the order named like the step holds 1."""
    return {
        "amend": lambda item: ledger.amend("amend", {item: 1 + units}, reference="r"),
        "write off": lambda item: ledger.restock(item.sku, -units),
        "transfer": lambda item: ledger.transfer(
            item.sku, units, source="", target="York", reference="r"
        ),
        "count": lambda item: ledger.count({item.sku: 5 - units}, reference="r"),
    }


@only_on("sqlite")
def test_an_overdue_order_that_no_longer_holds_the_item_stays(mug, cap):
    ledger.freeze("moved on", {mug: 1}, expires_in=0)
    ledger.amend("moved on", {cap: 1}, reference="a")
    ledger.freeze("overdue", {mug: 10}, expires_in=0)
    ledger.freeze("buyer", {mug: 1})
    assert states() == {"moved on": "frozen", "overdue": "expired", "buyer": "frozen"}


@in_and_out_of_a_transaction
def test_a_refusal_neither_locks_nor_reads_a_backlog(mug, cap, block, monkeypatch):
    busy = ledger.restock("BUSY", 40)
    for number in range(40):
        ledger.freeze(number, {busy: 1}, expires_in=0)
    ledger.freeze("live", {mug: 8})
    ledger.freeze("overdue", {mug: 1}, expires_in=0)
    ledger.freeze("own", {cap: 1})
    locked, sampled, lock, sample = [], [], _sql.lock, _sql.sample_overdue

    def spy_on_lock(db, model, keys, **options):
        locked.extend(keys if model is Reservation else ())
        return lock(db, model, keys, **options)

    def spy_on_sample(*args):
        stock, entries = sample(*args)
        sampled.append(entries)
        return stock, entries

    monkeypatch.setattr(_sql, "lock", spy_on_lock)
    monkeypatch.setattr(_sql, "sample_overdue", spy_on_sample)
    for step, short in (
        (lambda: ledger.freeze("o", {busy: 1, mug: 3}), (mug, 3, 2)),
        (lambda: ledger.amend("own", {busy: 1, mug: 3}, reference="r"), (mug, 3, 2)),
        (lambda: ledger.count({"BUSY": 39, "MUG": 7}, reference="r"), (mug, 8, 7)),
    ):
        sampled.clear()
        with block(), pytest.raises(OutOfStock) as refusal:
            step()
        assert short_lines(refusal.value) == [short]
        assert locked == []
        assert 0 < sum(sampled) < 30


@pytest.mark.parametrize("use_tz", [True, False])
def test_deadlines_in_any_time_zone(settings, database, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    item = ledger.restock("MUG", 2)
    ledger.freeze("overdue", {item: 1}, expires_in=0)
    order = ledger.freeze("in time", {item: 1}, expires_in=900)
    assert Reservation.objects.get(pk=order.pk).expires_at == order.expires_at
    assert 800 < (order.expires_at - timezone.now()).total_seconds() <= 900
    assert abs(order.operations.get().created_at - order.created_at).total_seconds() < 100
    assert ledger.expire() == 1
    assert states() == {"overdue": "expired", "in time": "frozen"}


@only_on("sqlite")
@pytest.mark.parametrize("day", [(2030, 3, 10), (2030, 11, 3)])
def test_a_change_of_the_clocks_cuts_no_hold_short(settings, monkeypatch, mug, day):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/Chicago"
    placed = datetime.datetime(*day, 1, 55)
    zone = zoneinfo.ZoneInfo(settings.TIME_ZONE)
    monkeypatch.setattr(timezone, "now", lambda: placed)
    order = ledger.freeze("o", {mug: 1}, expires_in=900)
    for seconds in (0, 600, 899):
        later = placed.replace(tzinfo=zone).timestamp() + seconds
        assert datetime.datetime.fromtimestamp(later, zone).replace(tzinfo=None) < order.expires_at
