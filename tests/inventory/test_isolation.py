"""Deadlocks, old snapshots, and SQLite's one writer."""

from contextlib import nullcontext

import pytest
from django.db import OperationalError, connection, transaction

from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory, Reservation
from tests.inventory.helpers import counters, only_on
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.usefixtures("new_tables"), pytest.mark.slow]


def buy_in_deferred_mode(name, item):
    del connection.settings_dict["OPTIONS"]["transaction_mode"]
    tell("ready")
    hear()
    for number in range(15):
        ledger.restock("MUG", 1)
        ledger.freeze(f"{name}{number}", {item: 1})
        ledger.deduct(f"{name}{number}")


@only_on("sqlite")
def test_sqlites_default_transaction_mode_waits_its_turn(mug, spawn):
    children = [spawn(buy_in_deferred_mode, name, mug) for name in "abc"]
    for action in ("hear", "tell", "result"):
        for child in children:
            getattr(child, action)()
    assert counters(mug) == (10, 0, 45)


def pay_from_an_old_snapshot():
    connection.settings_dict["OPTIONS"]["isolation_level"] = "repeatable read"
    with transaction.atomic():
        tell(Reservation.objects.count())
        mug = hear()
        ledger.deduct("unpaid")
        ledger.refund("paid")
        assert not ledger.restock("MUG", 1, reference="note").changed
        assert not ledger.freeze("unpaid", {mug: 1}).changed
        assert ledger.amend("open", {mug: 9}, reference="more").changed
        assert not ledger.amend("open", {mug: 2}, reference="a").changed
        ledger.unfreeze("open")
        assert not ledger.count({"POT": 1}, reference="c").changed
        assert ledger.transfer("POT", 1, source="", target="York", reference="van").changed


@only_on("mariadb")
def test_repeatable_read_does_not_hide_the_log(mug, spawn):
    child = spawn(pay_from_an_old_snapshot)
    assert child.hear() == 0
    ledger.restock("MUG", 1, reference="note")
    ledger.freeze("unpaid", {mug: 1})
    ledger.freeze("paid", {mug: 3})
    ledger.deduct("paid")
    ledger.refund("paid", {mug: 1}, reference="r")
    ledger.freeze("open", {mug: 1})
    ledger.amend("open", {mug: 2}, reference="a")
    ledger.count({"POT": 1}, reference="c")
    child.tell(mug)
    child.result()
    assert counters(mug) == (10, 0, 1)


def freeze_into_a_deadlock(lines, in_transaction):
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET deadlock_timeout = '50ms'")
    with transaction.atomic() if in_transaction else nullcontext():
        return ledger.freeze("o", lines).changed


def hold_then_take(held, wanted):
    with transaction.atomic():
        # PostgreSQL spares whoever checks last, and InnoDB whoever wrote most.
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET deadlock_timeout = '1min'")
        Inventory.objects.bulk_create(Inventory(sku=f"filler {number}") for number in range(50))
        for item in (held, wanted):
            Inventory.objects.select_for_update().get(pk=item.pk)
            tell()
            if item is held:
                hear()


def waiters():
    query = {
        "postgresql": "SELECT COUNT(*) FROM pg_locks WHERE NOT granted",
        "mysql": "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'",
    }
    with connection.cursor() as cursor:
        cursor.execute(query[connection.vendor])
        return int(cursor.fetchone()[-1])


@only_on("postgresql", "mariadb")
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_deadlock_is_retried_unless_the_caller_owns_the_transaction(
    database, spawn, in_transaction
):
    first, gate, last = (ledger.restock(sku, 1) for sku in "abc")
    rival = spawn(hold_then_take, last, first)
    rival.hear()
    # The gate holds the buyer back until the rival waits, so that the buyer closes the circle.
    with transaction.atomic():
        Inventory.objects.select_for_update().get(pk=gate.pk)
        buyer = spawn(freeze_into_a_deadlock, {first: 1, gate: 1, last: 1}, in_transaction)
        wait_until(lambda: waiters() == 1)
        rival.tell()
        wait_until(lambda: waiters() == 2)
    rival.hear()
    if in_transaction:
        with pytest.raises(OperationalError) as failure:
            buyer.result()
        assert "deadlock" in str(failure.value).lower()
    else:
        assert buyer.result() is True
    assert counters(first) == ((1, 0, 0) if in_transaction else (0, 1, 0))


def buy(lines):
    with transaction.atomic():
        ledger.unfreeze("earlier work")  # Without any, InnoDB does free a savepoint's locks.
        ledger.freeze("o", lines)
        return ledger.deduct("o").changed


@only_on("postgresql", "mariadb")
@pytest.mark.parametrize("size", [6, 1500])
def test_an_order_for_nearly_everything_does_not_wait_for_the_rest(database, spawn, size):
    """It is tempting for the database to scan the table, and InnoDB locks each row it passes."""
    stock = (Inventory(sku=str(number), quantity=1, available=1) for number in range(size))
    Inventory.objects.bulk_create(stock)
    other, *items = Inventory.objects.order_by("pk")
    with transaction.atomic():
        ledger.freeze("open", {other: 1})
        assert spawn(buy, dict.fromkeys(items, 1)).result()


@only_on("postgresql", "mariadb")
def test_a_buyer_holds_no_stock_while_waiting_for_an_overdue_order(mug, cap, spawn):
    ledger.freeze("overdue", {mug: 1, cap: 5}, expires_in=0)
    with transaction.atomic():
        Reservation.objects.select_for_update().get(reference="overdue")
        buyer = spawn(buy, {mug: 1, cap: 1})
        wait_until(waiters)
        ledger.unfreeze("overdue")
    assert buyer.result()
    assert (counters(mug), counters(cap)) == ((9, 0, 1), (4, 0, 1))
