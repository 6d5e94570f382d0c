import datetime
import io

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, transaction
from django.db.models import F, ProtectedError

from django_distlock.inventory import (
    OutOfStock,
    ReadOnlyRecord,
    ReferenceConflict,
    UnknownInventory,
    ledger,
)
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation
from tests.inventory.helpers import counters, everything, only_on, short_lines

DAY = datetime.date(2030, 5, 17)
LOOKALIKES = ["mug", "MUG", "mug ", " mug", "müg", "mu\u0308g", "🍺", "🍷", "%s", "'; --", "\\"]


def test_stock_is_per_sku_store_and_date(database):
    places = [{}, {"store": "Leeds"}, {"date": DAY}, {"store": "Leeds", "date": DAY}]
    first = [ledger.restock("ROOM", 1, **place) for place in places]
    second = [ledger.restock("ROOM", 2, **place) for place in places]
    assert first == second
    assert [(item.quantity, item.available) for item in second] == [(3, 3)] * 4
    assert [item.date for item in Inventory.objects.order_by("pk")] == [None, None, DAY, DAY]
    assert str(second[-1]) == "ROOM at Leeds on 2030-05-17"


def test_the_database_keeps_undated_stock_unique(mug):
    with pytest.raises(IntegrityError):
        Inventory.objects.create(sku="MUG")


def test_text_equals_only_itself(mug):
    for text in [*LOOKALIKES, "🍺" * 200]:
        assert ledger.restock(text, 1, store="x").quantity == 1
        item = ledger.restock("x", 1, store=text)
        assert (item.store, item.quantity) == (text, 1)
        assert ledger.restock("MUG", 1, reference=text).changed
        assert ledger.freeze(text, {mug: 1}).changed
        assert ledger.deduct(text).reference == text


@pytest.mark.parametrize("lookup", ["iexact", "icontains", "istartswith", "iendswith"])
def test_lookups_can_still_ignore_case(mug, cap, lookup):
    assert Inventory.objects.get(**{f"sku__{lookup}": "mug"}) == mug


def test_a_restock_reference_counts_once_for_each_item(mug):
    assert ledger.restock("MUG", 5, reference="note-1").changed
    assert ledger.restock("CAP", 7, reference="note-1").changed
    repeat = ledger.restock("MUG", 5, reference="note-1")
    assert (repeat.changed, repeat.available) == (False, 15)
    with pytest.raises(ReferenceConflict, match="was for 5, not 6"):
        ledger.restock("MUG", 6, reference="note-1")


def test_a_write_off_leaves_frozen_and_used_stock(mug):
    ledger.freeze("held", {mug: 3})
    ledger.freeze("paid", {mug: 2})
    ledger.deduct("paid")
    with pytest.raises(OutOfStock) as refusal:
        ledger.restock("MUG", -6)
    assert short_lines(refusal.value) == [(mug, 6, 5)]
    assert ledger.restock("MUG", -5, reference="broken").quantity == 5
    assert not ledger.restock("MUG", -5, reference="broken").changed
    assert counters(mug) == (0, 3, 2)
    assert ledger.audit() == []


def test_writing_off_unknown_stock_creates_nothing(database):
    with pytest.raises(UnknownInventory, match="MUG"):
        ledger.restock("MUG", -1)
    assert not Inventory.objects.exists()


def test_counters_grow_past_32_bits(database):
    for _ in range(3):
        item = ledger.restock("GRAM", 2**31 - 1)
    ledger.freeze("o", {item: 2**31 - 1})
    assert counters(item) == (2**32 - 2, 2**31 - 1, 0)
    assert ledger.audit() == []


@pytest.mark.parametrize("change", [{"available": -1, "frozen": 11}, {"used": 1}])
def test_the_database_guards_the_counters(mug, change):
    with pytest.raises(IntegrityError):
        Inventory.objects.update(**change)


@only_on("sqlite")
def test_only_the_ledger_writes(mug, cap):
    order = ledger.freeze("o", {mug: 2})
    row = order.operations.get()
    log = InventoryOperation.objects
    before = everything()
    for write in (
        row.save,
        row.delete,
        log.all().delete,
        lambda: log.update(quantity=1),
        lambda: log.bulk_update([row], ["quantity"]),
        lambda: log.bulk_create([row]),
        lambda: log.create(inventory=mug, kind="restock", quantity=1),
        lambda: order.operations.update(quantity=1),
        lambda: cap.operations.add(row),
        order.save,
        lambda: order.save(update_fields=["expires_at"]),
        lambda: Reservation.objects.create(reference="new"),
        mug.save,
        lambda: mug.save(update_fields=["sku", "available"]),
        lambda: Inventory.objects.create(sku="NEW", quantity=1, available=1),
    ):
        with pytest.raises(ReadOnlyRecord):
            write()
    for record in (mug, order):
        with pytest.raises(ProtectedError):
            record.delete()
    with pytest.raises(IntegrityError), transaction.atomic():
        Inventory(pk=mug.pk, sku="MUG").save()
    assert everything() == before


@only_on("sqlite")
def test_a_stale_instance_can_be_renamed(mug):
    ledger.freeze("o", {mug: 2})
    mug.sku = "CUP"
    mug.save(update_fields=["sku"])
    assert ledger.restock("CUP", 1).available == 9


def test_audit_names_each_counter_that_drifted(mug, cap):
    Inventory.objects.create(sku="EMPTY")
    (unlogged,) = Inventory.objects.bulk_create([Inventory(sku="X", quantity=1, used=1)])
    ledger.freeze("o", {mug: 2, cap: 1})
    Inventory.objects.filter(sku="MUG").update(available=F("available") + 1, frozen=1)
    assert [(d.inventory.sku, d.counter, d.stored, d.logged) for d in ledger.audit()] == [
        ("MUG", "available", 9, 8),
        ("MUG", "frozen", 1, 2),
        (unlogged.sku, "quantity", 1, 0),
        (unlogged.sku, "used", 1, 0),
    ]


@only_on("sqlite")
def test_the_command(database):
    item = ledger.restock("A\n\x1b[2J", 3)
    ledger.freeze("o", {item: 1}, expires_in=0)
    output = io.StringIO()
    call_command("inventory", "expire", stdout=output)
    call_command("inventory", "audit", "--database=default", stdout=output)
    call_command("inventory", "audit", verbosity=0, stdout=output)
    Inventory.objects.update(quantity=4, available=4)
    with pytest.raises(CommandError, match="disagree with the log: 2") as failure:
        call_command("inventory", "audit", stdout=output)
    assert failure.value.returncode == 1
    assert output.getvalue().splitlines() == [
        "Overdue holds freed: 1.",
        "The counters agree with the log.",
        r"A\n\x1b[2J: quantity is 4, but the log says 3",
        r"A\n\x1b[2J: available is 4, but the log says 3",
    ]
