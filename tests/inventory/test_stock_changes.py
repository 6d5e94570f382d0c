"""Transfers, counts, ranges of dates, and who did it and why."""

import datetime
import pickle

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, User
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from django_distlock.inventory import (
    InvalidInput,
    OutOfStock,
    ReferenceConflict,
    UnknownInventory,
    ledger,
)
from django_distlock.inventory.models import Inventory, InventoryOperation
from tests.inventory.helpers import counters, everything, only_on, short_lines
from tests.inventory.test_stock import DAY, LOOKALIKES


@pytest.fixture(autouse=True)
def clean_audit(database):
    yield
    assert ledger.audit() == []


def van(sku, units, source, target, **options):
    return ledger.transfer(sku, units, source=source, target=target, reference="van", **options)


class TestTransfer:
    def test_it_creates_the_target_and_counts_once_for_each_item(self, mug, cap):
        for changed in (True, False):
            moved = van("MUG", 10, "", "York")
            assert (moved.source, moved.changed) == (mug, changed)
            assert [(item.quantity, item.available) for item in moved] == [(0, 0), (10, 10)]
        assert van("CAP", 1, "", "York").changed
        ledger.restock("ROOM", 1, date=DAY)
        assert van("ROOM", 1, "", "York", date=DAY).target.date == DAY

    def test_refusals_change_and_create_nothing(self, mug):
        ledger.freeze("o", {mug: 3})
        before = everything()
        with pytest.raises(OutOfStock) as refusal:
            van("MUG", 8, "", "York")
        assert short_lines(refusal.value) == [(mug, 8, 7)]
        with pytest.raises(UnknownInventory, match="MUG at Hull to transfer"):
            van("MUG", 1, "Hull", "York")
        assert everything() == before

    def test_a_reference_cannot_change_its_route(self, mug):
        ledger.restock("MUG", 10, store="Hull")
        van("MUG", 2, "", "York")
        van("MUG", 2, "Hull", "Bath")
        before = everything()
        for other in ((3, "", "York"), (2, "York", ""), (2, "", "Ely"), (2, "", "Bath")):
            with pytest.raises(ReferenceConflict, match="'van' of MUG"):
                van("MUG", *other)
        assert everything() == before


class TestCount:
    def test_it_sets_the_shelf_and_loads_new_items(self, mug, cap):
        ledger.freeze("o", {mug: 5})
        ledger.deduct("o", {mug: 2}, reference="parcel")
        result = ledger.count([("MUG", 4), ("POT", 0), ("PEN", 7), ("MUG", 2)], reference="c")
        found = {sku: (item.available, item.frozen, item.used) for sku, item in result.items()}
        assert found == {"MUG": (3, 3, 2), "POT": (0, 0, 0), "PEN": (7, 0, 0)}
        assert (result.changed, counters(cap)) == (True, (5, 0, 0))
        assert mug.operations.values_list("quantity", "counted").get(kind="count") == (-2, 6)

    def test_a_late_repeat_brings_nothing_back_even_if_it_moved_nothing(self, mug):
        assert ledger.count({"MUG": 10}, reference="c").changed
        ledger.freeze("o", {mug: 4})
        ledger.deduct("o")
        assert not ledger.count({"MUG": 10}, reference="c").changed
        with pytest.raises(ReferenceConflict, match="'c' of MUG was 10, not 6"):
            ledger.count({"MUG": 6, "POT": 1}, reference="c")
        continued = ledger.count({"MUG": 10, "POT": 1}, reference="c")
        assert [item.changed for item in continued.values()] == [False, True]
        assert counters(mug) == (6, 0, 4)

    def test_live_holds_above_the_count_are_named(self, mug, cap):
        ledger.freeze("live", {mug: 2}, expires_in=900)
        ledger.freeze("for ever", {mug: 2})
        ledger.freeze("overdue", {mug: 3}, expires_in=0)
        ledger.freeze("shipped", {mug: 1, cap: 1})
        ledger.deduct("shipped", {mug: 1}, reference="parcel")
        before = everything()
        with pytest.raises(OutOfStock, match=r"held 4, counted 3.*'for ever', 'live'") as refusal:
            ledger.count({"MUG": 3, "CAP": 1, "NEW": 1}, reference="c")
        assert short_lines(refusal.value) == [(mug, 4, 3)]
        assert pickle.loads(pickle.dumps(refusal.value)).orders == ["for ever", "live"]
        assert everything() == before
        ledger.count({"MUG": 4}, reference="c")
        assert counters(mug) == (0, 4, 1)

    def test_text_equals_only_itself(self):
        counts = {sku: units for units, sku in enumerate([*LOOKALIKES, "7", '"', "null"])}
        for reference in "ab":
            ledger.count(counts, store="Leeds", date=DAY, reference=reference)
        stored = Inventory.objects.filter(store="Leeds", date=DAY).values_list("sku", "available")
        assert dict(stored) == counts


class TestLateCount:
    def test_what_has_moved_since_stays_moved(self, mug):
        ledger.freeze("o", {mug: 3})
        at = timezone.now()
        ledger.deduct("o")
        ledger.restock("MUG", 20)
        for changed in (True, False):
            assert ledger.count({"MUG": 9, "POT": 1}, reference="c", at=at).changed == changed
        assert counters(mug) == (26, 0, 3)
        entry = mug.operations.get(kind="count")
        assert (entry.quantity, entry.counted, entry.counted_at) == (-1, 9, at)

    def test_an_earlier_count_that_was_logged_later_is_no_movement(self, mug):
        first, second = timezone.now(), timezone.now()
        ledger.count({"MUG": 4}, reference="first", at=first)
        ledger.count({"MUG": 5}, reference="second", at=second)
        assert not ledger.count({"MUG": 4}, reference="first", at=first).changed
        assert counters(mug) == (5, 0, 0)

    def test_refusals(self, mug, cap):
        at = timezone.now()
        ledger.count({"CAP": 5}, reference="newer")
        ledger.restock("MUG", -3)
        ledger.freeze("o", {mug: 2})
        before = everything()
        for counts, time, error, cause in (
            ({"MUG": 9}, at + datetime.timedelta(hours=1), InvalidInput, "in the future"),
            ({"MUG": 9}, at.replace(tzinfo=None), InvalidInput, "no time zone"),
            ({"MUG": 9}, at.date(), InvalidInput, "must be a datetime"),
            ({"MUG": 9, "CAP": 1}, at, InvalidInput, "CAP has been counted since"),
            ({"MUG": 2, "NEW": 1}, at, OutOfStock, "3 gone, counted 2"),
            ({"MUG": 4}, at, OutOfStock, "orders that hold it: 'o'"),
        ):
            with pytest.raises(error, match=cause):
                ledger.count(counts, reference="c", at=time)
        assert everything() == before


def test_between_gives_each_night_but_the_departure(database):
    days = [DAY + datetime.timedelta(days=offset) for offset in range(6)]
    rooms = [ledger.restock("DOUBLE", 1, date=day) for day in days[2::-1]][::-1]
    ledger.restock("DOUBLE", 1, date=days[3], store="York")
    assert Inventory.objects.between("DOUBLE", days[0], days[3]) == rooms
    assert Inventory.objects.using("default").between("DOUBLE", days[1], days[2]) == [rooms[1]]
    abetween = async_to_sync(Inventory.objects.all().abetween)
    in_york = abetween("DOUBLE", days[3], days[4], store="York")
    assert [room.store for room in in_york] == ["York"]
    with pytest.raises(UnknownInventory, match="DOUBLE on 2030-05-20, or on 1 more"):
        Inventory.objects.between("DOUBLE", days[0], days[5])
    for end, cause in ((DAY, "must be after"), (None, "date"), (datetime.date.max, "at most")):
        with pytest.raises(InvalidInput, match=cause):
            Inventory.objects.between("DOUBLE", DAY, end)


def test_the_log_keeps_the_reason_and_the_user(mug):
    ann = User.objects.create_user("ann")
    note = {"reason": "100% 'broken' 🍺", "user": SimpleLazyObject(lambda: ann)}
    ledger.restock("MUG", -1, **note)
    van("MUG", 1, "", "York", **note)
    ledger.count({"MUG": 5}, reference="c", **note)
    ledger.freeze("o", {mug: 1})
    ledger.deduct("o")
    ledger.refund("o", restock=False, **note)
    noted = InventoryOperation.objects.filter(reason=note["reason"], user="ann", user_id=ann.pk)
    ann.delete()
    kinds = ["restock", "transfer", "transfer", "count", "refund", "scrap"]
    assert [entry.kind for entry in noted.order_by("pk")] == kinds


@only_on("sqlite")
@pytest.mark.parametrize(("user", "name"), [("importer", "importer"), (AnonymousUser(), "")])
def test_a_user_needs_no_account(database, user, name):
    entry = ledger.restock("MUG", 1, user=user).operations.get()
    assert (entry.user, entry.user_id) == (name, "")
