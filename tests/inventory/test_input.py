"""Bad input is refused before any query: these tests have no database, unless they ask for one."""

import datetime
import enum
import itertools
import sqlite3
import uuid
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock.inventory import InvalidInput, ledger
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import only_on

MUG = Inventory(pk=1, sku="MUG")


@pytest.mark.parametrize(
    ("quantity", "cause"),
    [
        (0, "zero"),
        (1.5, "int"),
        (2.0, "int"),
        (True, "int"),
        (Decimal(2), "int"),
        ("2", "int"),
        (None, "int"),
        (2**31, "limit"),
        pytest.param(-(10**5000), "limit", id="huge"),
    ],
)
def test_bad_quantities(quantity, cause):
    for step in (
        lambda: ledger.restock("MUG", quantity),
        lambda: ledger.freeze("o", {MUG: quantity}),
        lambda: ledger.refund("o", {MUG: quantity}, reference="r"),
        lambda: ledger.deduct("o", {MUG: quantity}, reference="r"),
        lambda: ledger.transfer("MUG", quantity, source="", target="York", reference="r"),
    ):
        with pytest.raises(InvalidInput, match=f"quantity of MUG .*{cause}"):
            step()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ({}, "no lines"),
        ({MUG: -1}, "positive"),
        ([(MUG, 5), (MUG, -1)], "positive"),
        ([(MUG, 2**31 - 1), (MUG, 1)], "limit"),
        (itertools.repeat((MUG, 1)), "at most 10,000 lines"),
        ([(Inventory(sku="NEW"), 1)], "not saved"),
        ([(Inventory(pk="1 OR 1"), 1)], "not saved"),
        ({"MUG": 1}, "must name an Inventory, not str"),
        ([MUG], "not a pair"),
        (MUG, "mapping or pairs"),
    ],
)
def test_bad_lines(lines, cause):
    with pytest.raises(InvalidInput, match=cause):
        ledger.freeze("o", lines)
    with pytest.raises(InvalidInput, match=cause):
        ledger.refund("o", lines, reference="r")
    with pytest.raises(InvalidInput, match=cause):
        ledger.deduct("o", lines, reference="r")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda: ledger.amend("o", {MUG: 0}, reference="r"), "use unfreeze"),
        (lambda: ledger.amend("o", {MUG: -1}, reference="r"), "zero or more"),
        (lambda: ledger.amend("o", {MUG: 1}, reference=None), "needs a reference"),
        (lambda: ledger.deduct("o", {MUG: 1}), "needs a reference"),
        (lambda: ledger.extend("o", expires_in=-1), "expires_in"),
        (lambda: ledger.refund("o", restock="no"), "True or False"),
        (lambda: ledger.transfer("MUG", 1, source="", target="Y", reference=None), "a reference"),
        (lambda: ledger.transfer("MUG", 1, source=7, target="7", reference="r"), "same store"),
        (lambda: ledger.transfer("MUG", -1, source="", target="Y", reference="r"), "positive"),
        (lambda: ledger.count({"MUG": 1}, reference=None), "needs a reference"),
        (lambda: ledger.count({"MUG": -1}, reference="r"), "zero or more"),
        (lambda: ledger.count({MUG: 1}, reference="r"), "SKU must be a str"),
        (lambda: ledger.count({}, reference="r"), "no lines"),
        (lambda: ledger.count(itertools.repeat(("A", 1)), reference="r"), "at most 10,000"),
        (lambda: ledger.restock("MUG", 1, reason="x" * 501), "reason is longer than 500"),
        (lambda: ledger.restock("MUG", 1, user=7), "user or a name"),
    ],
)
def test_bad_changes(step, cause):
    with pytest.raises(InvalidInput, match=cause):
        step()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x" * 201, "longer than 200"),
        pytest.param(10**5000, "longer than 200", id="huge"),
        ("a\0b", "cannot store"),
        ("\ud800", "cannot store"),
        (b"bytes", "must be a str"),
        (True, "must be a str"),
    ],
)
def test_bad_text(text, cause):
    for name, step in (
        ("SKU", lambda: ledger.restock(text, 1)),
        ("store", lambda: ledger.restock("MUG", 1, store=text)),
        ("reference", lambda: ledger.restock("MUG", 1, reference=text)),
        ("reference", lambda: ledger.refund("o", reference=text)),
        ("order reference", lambda: ledger.freeze(text, {MUG: 1})),
        ("order reference", lambda: ledger.deduct(text)),
        ("order reference", lambda: ledger.unfreeze(text)),
        ("order reference", lambda: ledger.refund(text)),
    ):
        with pytest.raises(InvalidInput, match=f"The {name} .*{cause}"):
            step()


@pytest.mark.parametrize("missing", ["", None])
def test_missing_text(missing):
    with pytest.raises(InvalidInput, match="SKU"):
        ledger.restock(missing, 1)
    with pytest.raises(InvalidInput, match="order reference"):
        ledger.unfreeze(missing)
    with pytest.raises(InvalidInput, match="reference"):
        ledger.refund("o", {MUG: 1}, reference=missing)


@pytest.mark.parametrize("date", ["2030-01-01", datetime.datetime(2030, 1, 1), datetime.date.min])
def test_bad_dates(date):
    with pytest.raises(InvalidInput, match="date"):
        ledger.restock("MUG", 1, date=date)


@pytest.mark.parametrize(
    "expires_in", [-1, True, "900", float("nan"), float("inf"), 10**400, datetime.timedelta.max]
)
def test_bad_holds(expires_in):
    with pytest.raises(InvalidInput, match="expires_in"):
        ledger.freeze("o", {MUG: 1}, expires_in=expires_in)


@only_on("sqlite")
def test_keys_and_enums_stand_for_their_text(mug):
    store = enum.Enum("Store", {"LEEDS": "leeds"}, type=str).LEEDS
    assert ledger.restock("MUG", 1, store=store).store == "leeds"
    for key in (7, uuid.UUID(int=7)):
        ledger.freeze(key, {mug: 1})
        assert ledger.deduct(str(key)).changed


@pytest.mark.slow
def test_the_longest_order_takes_no_more_statements_than_a_short_one(database):
    stock = (Inventory(sku=str(number), quantity=10**5, available=10**5) for number in range(10**4))
    Inventory.objects.bulk_create(stock)
    items = list(Inventory.objects.order_by("pk"))
    if connection.vendor == "sqlite":
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    def statements(name, lines):
        with CaptureQueriesContext(connection) as queries:
            ledger.freeze(f"{name} overdue", dict.fromkeys(lines, 10**5), expires_in=0)
            ledger.freeze(name, lines)
            ledger.deduct(name)
            assert dict(Inventory.objects.filter(used__gt=0).values_list("pk", "used")) == {
                item.pk: units for item, units in lines.items()
            }
            ledger.refund(name)
        return len(queries)

    lines = {item: 1 + number // 97 for number, item in enumerate(items)}
    assert statements("long", lines) == statements("short", {items[0]: 1, items[1]: 2})
    assert not Inventory.objects.exclude(available=10**5).exists()


@pytest.mark.slow
def test_the_longest_changes_take_no_more_statements_than_short_ones(database):
    if connection.vendor == "sqlite":
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    def statements(name, size):
        counts = {f"{name}{number}": 4 + number // 97 for number in range(size)}
        with CaptureQueriesContext(connection) as queries:
            items = ledger.count(counts, reference=name).values()
            ledger.freeze(name, dict.fromkeys(items, 1))
            ledger.amend(name, dict.fromkeys(items, 2), reference="a")
            ledger.extend(name, expires_in=900)
            ledger.deduct(name, dict.fromkeys(items, 1), reference="parcel")
            ledger.refund(name, restock=False)
        stored = Inventory.objects.filter(sku__startswith=name, frozen=1, used=0)
        assert {item.sku: item.available + 2 for item in stored} == counts
        return len(queries)

    # SQLite has no round trips, and is quicker if the count's two statements go in ten parts.
    further_parts = 2 * 9 if connection.vendor == "sqlite" else 0
    assert statements("long", 10**4) == statements("short", 2) + further_parts
