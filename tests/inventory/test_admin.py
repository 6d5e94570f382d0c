import datetime
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.db import connection, models
from django.test.utils import CaptureQueriesContext

from django_distlock.inventory import _sql, ledger
from django_distlock.inventory.admin import InventoryAdmin
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import counters, everything, only_on

pytestmark = [pytest.mark.urls("tests.inventory.urls"), pytest.mark.oldest]

STOCK = "/warehouse/distlock_inventory/inventory/"
ORDERS = "/warehouse/distlock_inventory/reservation/"
LOG = "/warehouse/distlock_inventory/inventoryoperation/"


def form(**values):
    return {"submission": uuid.uuid4(), **values}


def opened(client, url):
    """What a browser would send from the form on this page."""
    return fields_of(client.get(url))


def fields_of(page):
    return {field.html_name: field.value() or "" for field in page.context["form"]}


def send(client, url, **values):
    return client.post(url, opened(client, url) | values)


def clerk_with(*permissions):
    clerk = User.objects.create_user(uuid.uuid4().hex, is_staff=True)
    clerk.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    return clerk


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
    ledger.restock("MUG", -1, reason="Damaged", user="ann")
    for query in ({"step": "write-off"}, {"q": "damaged"}, {"q": "ANN"}):
        assert listed(boss, LOG, **query) == [mug.operations.latest("pk")]
    assert len(listed(boss, LOG, step="restock")) == 3
    assert listed(boss, LOG, kind__exact="freeze") == list(order.operations.all())


@only_on("mariadb")
def test_a_page_of_the_log_needs_no_sort(boss):
    ledger.count(dict.fromkeys(range(2), 200), reference="opening")
    lines = dict.fromkeys(Inventory.objects.all(), 1)
    for number in range(200):
        ledger.freeze(number, lines)
    with CaptureQueriesContext(connection) as queries:
        boss.get(LOG)
    (page,) = [query["sql"] for query in queries if query["sql"].endswith("LIMIT 100")]
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN {page}")
        assert "filesort" not in str(cursor.fetchall())


def test_only_an_unused_item_can_be_deleted(boss, mug, cap, monkeypatch):
    def delete(item):
        return boss.post(f"{STOCK}{item.pk}/delete/", {"post": "yes"}, follow=True)

    ledger.freeze("o", {mug: 1})
    ledger.unfreeze("o")
    moved = ledger.transfer("CAP", 1, source="", target="York", reference="van").target
    ledger.restock("POT", 160)
    delivered = ledger.restock("POT", 5)
    before = everything()
    typo = ledger.count({"mug": 3}, reference="c")["mug"]
    assert [delete(item).status_code for item in (mug, cap, moved, delivered)] == [403] * 4
    assert "deleted successfully" in delete(typo).text
    assert "is gone" in delete(typo).text
    monkeypatch.setattr(InventoryAdmin, "has_delete_permission", lambda *args: True)
    assert "now in use" in delete(mug).text  # As when an order comes after the first check.
    assert everything() == before


class TestCountForm:
    @pytest.fixture(params=["the item's", "the list's"])
    def url(self, request, mug):
        return f"{STOCK}{mug.pk}/count/" if request.param == "the item's" else f"{STOCK}count/"

    def test_a_sale_after_it_was_opened_stays_sold_whatever_the_clocks(self, boss, mug, url):
        ledger.freeze("o", {mug: 10})
        values = opened(boss, url) | {"sku": "MUG", "quantity": 10, "reason": "x"}
        with time_machine.travel(datetime.timedelta(hours=-1)):
            ledger.deduct("o")
        page = boss.post(url, values, follow=True).text
        assert "it has changed by -10. Now available: 0." in page
        assert "already in the log" in boss.post(url, values, follow=True).text
        assert counters(mug) == (0, 0, 10)

    @pytest.mark.parametrize(
        ("meanwhile", "cause"),
        [
            (lambda: ledger.count({"MUG": 7}, reference="c"), "has been counted since"),
            (lambda: ledger.restock("MUG", -3), "(3 gone, counted 2)"),
        ],
    )
    def test_one_that_is_overtaken_asks_for_a_new_count(self, boss, mug, url, meanwhile, cause):
        values = opened(boss, url) | {"sku": "MUG", "quantity": 2, "reason": "x"}
        meanwhile()
        page = boss.post(url, values)
        assert cause in page.text
        assert (fields_of(page)["quantity"], counters(mug)) == ("", (7, 0, 0))
        boss.post(url, fields_of(page) | {"quantity": 6})
        assert counters(mug) == (6, 0, 0)

    @only_on("postgresql")
    def test_an_entry_with_a_lower_key_may_commit_after_it_was_opened(self, boss, mug, monkeypatch):
        """A payment is logged before it takes its turn at the stock."""
        url, values, move = f"{STOCK}{mug.pk}/count/", {}, _sql._move

        def overtake():
            ledger.restock("MUG", 1)
            values.update(opened(boss, url))
            connection.close()

        def move_late(*args):
            monkeypatch.undo()
            with ThreadPoolExecutor() as elsewhere:
                elsewhere.submit(overtake).result()
            return move(*args)

        ledger.freeze("o", {mug: 4})
        monkeypatch.setattr(_sql, "_move", move_late)
        ledger.deduct("o")
        boss.post(url, values | {"quantity": 11, "reason": "x"})
        assert mug.operations.latest("pk").counted == 11
        assert counters(mug) == (7, 0, 4)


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
        item = ledger.restock("<b>sku", 1, store="<b>store", reason="<b>why", user="<b>who")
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
        for other in ({}, {"create": "ROOM at Hull on 2030-01-01"}):
            assert "nothing has changed" in boss.post(f"{STOCK}restock/", values | other).text
        values["create"] = "ROOM at Leeds on 2030-01-01"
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

    @pytest.mark.parametrize(
        ("route", "values", "cause"),
        [
            ("write_off", {"quantity": 11}, "Not enough stock"),
            ("write_off", {"quantity": -1}, "greater than or equal to 1"),
            ("write_off", {"sku": "mug"}, "no stock of mug"),
            ("write_off", {"reason": " "}, "required"),
            ("write_off", {"submission": ""}, "Open the page again"),
            ("transfer", {}, "same store. Name the store"),
            ("count", {}, "does not say when it was opened"),
            ("count", {"mark": "1 2 3"}, "does not say when it was opened"),
            ("transfer", {"target": "Yrok"}, "no item “MUG at Yrok”"),
            ("transfer", {"store": "Hull", "target": "York"}, "no stock of MUG at Hull"),
            ("count", {"quantity": -1}, "greater than or equal to 0"),
            ("count", {"sku": "<b>"}, "no item “&lt;b&gt;”"),
        ],
    )
    def test_the_other_forms_name_the_cause(self, boss, mug, route, values, cause):
        before = everything()
        values = form(sku="MUG", quantity=1, reason="why") | values
        assert cause in boss.post(f"{STOCK}{route}/", values).text
        assert everything() == before

    def test_a_refusal_links_the_orders_in_the_way(self, boss, mug):
        order = ledger.freeze("<b>", {mug: 8})
        link = f'href="{ORDERS}{order.pk}/change/" target="_blank">&lt;b&gt;</a>'
        for user, is_linked in (
            (User.objects.get(), True),
            (clerk_with("change_inventory"), False),
        ):
            boss.force_login(user)
            for route, advice in (
                ("write_off", "Orders hold another 8."),
                ("count", "First amend"),
            ):
                page = send(boss, f"{STOCK}{mug.pk}/{route}/", quantity=3, reason="x").text
                assert advice in page
                assert (link in page) == (ORDERS in page) == is_linked

    def test_the_filter_forgets_a_store_without_stock(self, boss, mug):
        ledger.transfer("MUG", 2, source="", target="Yrok", reference="there")
        assert "?store=Yrok" in boss.get(STOCK).text
        ledger.transfer("MUG", 2, source="Yrok", target="", reference="back")
        assert "?store=Yrok" not in boss.get(STOCK).text

    def test_a_write_offs_own_page_calls_it_one(self, boss, mug):
        entry = ledger.restock("MUG", -1).operations.latest("pk")
        page = boss.get(f"{LOG}{entry.pk}/change/").text
        assert "write-off 1" in page
        assert "restock" not in page.lower()

    def test_a_form_sent_again_with_other_values_asks_first(self, boss, mug):
        url, values = f"{STOCK}{mug.pk}/write_off/", form(quantity=1, reason="lost")
        boss.post(url, values)
        page = boss.post(url, values | {"quantity": 2}).text
        assert "already sent with other values" in page
        assert counters(mug) == (9, 0, 0)
        submission = re.search(r'name="submission" value="([^"]+)"', page)[1]
        boss.post(url, values | {"quantity": 2, "submission": submission})
        assert counters(mug) == (7, 0, 0)

    def test_an_item_that_another_app_refers_to_is_kept(self, boss, mug):
        class Shelf(models.Model):
            stock = models.ForeignKey(Inventory, models.CASCADE, related_name="+")

            class Meta:
                app_label = "project"

            def __str__(self):
                return "shelf"

        try:
            with connection.schema_editor() as editor:
                editor.create_model(Shelf)
            Shelf.objects.create(stock=mug)
            assert boss.post(f"{STOCK}{mug.pk}/delete/", {"post": "yes"}).status_code == 403
        finally:
            with connection.schema_editor() as editor:
                editor.delete_model(Shelf)
            del apps.all_models["project"]["shelf"]
            apps.clear_cache()

    def test_restocking_needs_the_change_permission(self, client, mug):
        url, values = f"{STOCK}{mug.pk}/restock/", form(quantity=1)
        assert "/login/" in client.post(url, values).url
        clerk = User.objects.create_user("clerk", is_staff=True)
        client.force_login(clerk)
        clerk.user_permissions.add(Permission.objects.get(codename="view_inventory"))
        assert "restock/" not in client.get(STOCK).text
        for route in ("restock", "write_off", "transfer", "count", "delete"):
            assert client.post(f"{STOCK}{mug.pk}/{route}/", values).status_code == 403
        clerk.user_permissions.add(Permission.objects.get(codename="change_inventory"))
        assert f"{STOCK}restock/" in client.get(STOCK).text
        assert url in client.get(f"{STOCK}{mug.pk}/change/").text
        assert client.post(url, values).url == STOCK
        assert counters(mug) == (11, 0, 0)
