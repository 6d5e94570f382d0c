"""What the first release stored, and what `dumpdata` stores."""

import datetime

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import F
from django.utils import timezone

from django_distlock.inventory import OrderExpired, ledger
from django_distlock.inventory.models import Inventory, InventoryOperation
from tests.inventory.helpers import counters, everything
from tests.support.databases import empty_tables

APP = "distlock_inventory"
EFFECTS = {
    "restock": {"quantity": 1, "available": 1},
    "freeze": {"available": -1, "frozen": 1},
    "deduct": {"frozen": -1, "used": 1},
    "expire": {"frozen": -1, "available": 1},
    "refund": {"used": -1, "available": 1},
}


class FirstRelease:
    """Writes the rows that 0.1.0 writes, through the columns that it knows."""

    def __init__(self):
        apps = MigrationExecutor(connection).loader.project_state((APP, "0001_initial")).apps
        names = "Inventory", "Reservation", "InventoryOperation"
        self.stock, self.orders, self.log = (apps.get_model(APP, name).objects for name in names)

    def step(self, kind, units, order=None, state=None, reference=""):
        now = timezone.now()
        item, _ = self.stock.get_or_create(sku="Müg ", store="Leeds")
        changes = {name: F(name) + sign * units for name, sign in EFFECTS[kind].items()}
        self.stock.update(**changes)
        if order:
            values = {"state": state, "created_at": now, "expires_at": now}
            order, _ = self.orders.update_or_create(reference=order, defaults=values)
        entry = {"kind": kind, "quantity": units, "reference": reference, "created_at": now}
        self.log.create(inventory=item, reservation=order, **entry)

    def everything(self):
        return [list(rows.order_by("pk").values()) for rows in (self.stock, self.orders, self.log)]


@pytest.fixture
def first_release(database):
    call_command("migrate", APP, "0001", verbosity=0)
    yield FirstRelease()
    call_command("migrate", APP, verbosity=0)


def test_the_migration_keeps_the_first_releases_data_and_lets_it_write(first_release):
    first_release.step("restock", 20, reference="note")
    first_release.step("restock", -1, reference="damaged")
    for order in ("held", "paid", "late"):
        first_release.step("freeze", 3, order, "frozen")
    first_release.step("deduct", 3, "paid", "deducted")
    first_release.step("refund", 1, "paid", "deducted", "r")
    first_release.step("expire", 3, "late", "expired")
    before = first_release.everything()

    call_command("migrate", APP, verbosity=0)

    assert first_release.everything() == before
    first_release.step("freeze", 2, "during the deploy", "frozen")
    added = InventoryOperation.objects.values_list(
        "counted", "counted_at", "reason", "user", "user_id"
    )
    assert set(added) == {(None, None, "", "", "")}
    mug = Inventory.objects.get()
    assert not ledger.restock("Müg ", -1, store="Leeds", reference="damaged").changed
    assert not ledger.refund("paid", {mug: 1}, reference="r").changed
    assert not ledger.freeze("held", {mug: 3}).changed
    with pytest.raises(OrderExpired):
        ledger.deduct("late")
    ledger.amend("held", {mug: 4}, reference="a")
    ledger.deduct("during the deploy", {mug: 1}, reference="parcel")
    assert (counters(mug), ledger.audit()) == ((11, 5, 3), [])


def test_dumpdata_then_loaddata_restores_the_ledger(database, tmp_path, monkeypatch):
    def life():
        steps = [
            ledger.restock("ROOM", 2, date=datetime.date(2030, 1, 1), reference="n", user="ann"),
            ledger.freeze("o", {mug: 3}, expires_in=900),
            ledger.amend("o", {mug: 3, cap: 1}, reference="a"),
            ledger.extend("o", expires_in=None),
            ledger.deduct("o", {mug: 2}, reference="parcel"),
            ledger.refund("o", {mug: 1}, reference="r", restock=False, reason=" chipped 🍺"),
            ledger.transfer("MUG", 1, source="", target="York", reference="van"),
            ledger.count({"MUG": 6, "POT": 0}, reference="c", at=now),
            ledger.unfreeze("never frozen"),
        ]
        return {step.changed for step in steps}

    # Django's JSON keeps times to the millisecond.
    now = timezone.now().replace(microsecond=123_000)
    monkeypatch.setattr(timezone, "now", lambda: now)
    mug, cap = ledger.restock("MUG", 10), ledger.restock("CAP", 5)
    assert life() == {True}
    before, dump = everything(), str(tmp_path / "ledger.json")
    call_command("dumpdata", output=dump, verbosity=0)
    empty_tables()
    for _ in range(2):
        call_command("loaddata", dump, verbosity=0)
        assert everything() == before
    assert life() == {False}
    ledger.freeze("new", {ledger.restock("NEW", 1): 1})
    assert ledger.deduct("o").state == "deducted"
    assert ledger.audit() == []
