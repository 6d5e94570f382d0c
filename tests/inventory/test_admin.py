import datetime
import re
import uuid

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import counters, everything, only_on

pytestmark = pytest.mark.urls("tests.inventory.urls")

STOCK = "/warehouse/distlock_inventory/inventory/"
ORDERS = "/warehouse/distlock_inventory/reservation/"
LOG = "/warehouse/distlock_inventory/inventoryoperation/"


@pytest.fixture
def boss(database, client):
    client.force_login(User.objects.create_superuser("boss"))
    return client


def form(**values):
    return {"submission": uuid.uuid4(), **values}


def listed(client, url, **query):
    return list(client.get(url, query).context["cl"].result_list)


def test_search_and_filters(boss, mug, cap):
    order = ledger.freeze("Order-7", {cap: 5})
    room = ledger.restock("ROOM", 1, store="Leeds", date=datetime.date(2030, 1, 1))
    assert listed(boss, STOCK, q="mu") == [mug]
    assert listed(boss, STOCK, availability="available") == [mug, room]
    assert listed(boss, STOCK, availability="none") == [cap]
    assert listed(boss, STOCK, availability="frozen") == [cap]
    assert listed(boss, STOCK, store="Leeds") == listed(boss, STOCK, date__isnull=False) == [room]
    assert listed(boss, ORDERS, q="order", state__exact="frozen") == [order]
    assert listed(boss, LOG, q="order-7") == list(order.operations.all())


@only_on("sqlite")
class TestPages:
    def test_the_bar_shows_each_share(self, boss, mug):
        ledger.freeze("held", {mug: 3})
        ledger.freeze("paid", {mug: 2})
        ledger.deduct("paid")
        page = boss.get(STOCK).text
        assert 'viewBox="0 0 10 1"' in page
        assert "<title>5 available, 3 frozen, 2 used</title>" in page
        shares = re.findall(r'<rect class="(\w+)" x="(\d+)" width="(\d+)"', page)
        assert shares == [("available", "0", "5"), ("frozen", "5", "3"), ("used", "8", "2")]

    def test_text_stays_text_and_nothing_is_inline(self, boss):
        item = ledger.restock("<b>sku", 1, store="<b>store", reference="<b>note")
        order = ledger.freeze("<b>order", {item: 1})
        details = [f"{STOCK}{item.pk}/change/", f"{ORDERS}{order.pk}/change/"]
        entry = f"{LOG}{order.operations.get().pk}/change/"
        for url in (STOCK, ORDERS, LOG, *details, entry, f"{STOCK}{item.pk}/restock/"):
            page = boss.get(url).text
            assert "&lt;b&gt;" in page
            assert not re.search(r"<b>|<style| style=|<script(?![^>]* src=)| on\w+=", page)

    def test_records_link_to_their_log(self, boss, mug, cap):
        order = ledger.freeze("o", {mug: 1})
        for url, record in ((STOCK, mug), (ORDERS, order)):
            page = boss.get(f"{url}{record.pk}/change/").text
            link = re.search(r'href="([^"]+)">Show entries', page)[1]
            assert set(listed(boss, link)) == set(record.operations.all())

    def test_no_query_per_row(self, boss):
        def queries(rows):
            lines = {ledger.restock(f"{rows} {number}", 5): 1 for number in range(rows)}
            orders = [ledger.freeze(f"{rows} {number}", lines) for number in range(min(rows, 5))]
            ContentType.objects.clear_cache()  # Or the count depends on what ran before.
            with CaptureQueriesContext(connection) as captured:
                for url in (STOCK, ORDERS, LOG, f"{ORDERS}{orders[0].pk}/change/"):
                    assert boss.get(url).status_code == 200
            return len(captured)

        assert queries(1) == queries(10)

    def test_even_a_superuser_only_reads(self, boss, mug):
        order = ledger.freeze("o", {mug: 1})
        before = everything()
        for url, record in ((STOCK, mug), (ORDERS, order), (LOG, order.operations.get())):
            for action in ("add/", f"{record.pk}/change/", f"{record.pk}/delete/"):
                assert boss.post(url + action, {"post": "yes"}).status_code == 403
            boss.post(url, {"action": "delete_selected", "_selected_action": record.pk, "post": 1})
        assert everything() == before

    def test_restocking_goes_through_the_ledger_once(self, boss):
        values = form(sku="ROOM", store="Leeds", date="2030-01-01", quantity=4)
        assert "Now available: 4" in boss.post(f"{STOCK}restock/", values, follow=True).text
        assert "already in" in boss.post(f"{STOCK}restock/", values, follow=True).text
        assert Inventory.objects.get(date="2030-01-01").available == 4
        assert LogEntry.objects.get().change_message == "Restocked by +4."
        assert ledger.audit() == []

    def test_an_items_own_form_keeps_its_exact_sku(self, boss):
        item = ledger.restock("MUG ", 5)
        boss.post(f"{STOCK}{item.pk}/restock/", form(sku="OTHER", quantity=-2, reference="broken"))
        assert counters(item) == (3, 0, 0)
        assert item.operations.latest("pk").reference == "broken"
        for missing in (item.pk + 1, "x"):
            assert boss.get(f"{STOCK}{missing}/restock/").status_code == 404

    @pytest.mark.parametrize(
        ("values", "cause"),
        [
            ({"quantity": -11}, "Not enough stock"),
            ({"quantity": 0}, "is zero"),
            ({"quantity": 10**20}, "past the limit"),
            ({"quantity": 1.5}, "whole number"),
            ({"quantity": 1, "store": "\0"}, "Null characters"),
        ],
    )
    def test_a_refusal_is_shown_on_the_form(self, boss, mug, values, cause):
        before = everything()
        assert cause in boss.post(f"{STOCK}restock/", form(sku="MUG", **values)).text
        assert everything() == before

    def test_restocking_needs_the_change_permission(self, client, mug):
        url, values = f"{STOCK}{mug.pk}/restock/", form(quantity=1)
        assert "/login/" in client.post(url, values).url
        clerk = User.objects.create_user("clerk", is_staff=True)
        client.force_login(clerk)
        clerk.user_permissions.add(Permission.objects.get(codename="view_inventory"))
        assert "restock/" not in client.get(STOCK).text
        assert client.post(url, values).status_code == 403
        clerk.user_permissions.add(Permission.objects.get(codename="change_inventory"))
        assert f"{STOCK}restock/" in client.get(STOCK).text
        assert url in client.get(f"{STOCK}{mug.pk}/change/").text
        assert client.post(url, values).url == STOCK
        assert counters(mug) == (11, 0, 0)
