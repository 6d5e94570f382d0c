"""`manage.py inventory export`, and the admin's downloads and uploads."""

import csv
import datetime
import io
import re
import warnings

import httpx
import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.handlers.asgi import ASGIHandler
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_distlock.inventory import ledger
from django_distlock.inventory._sheets import exports
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import command, counters, everything, only_on, shelves
from tests.inventory.test_admin import LOG, ORDERS, STOCK, clerk_with, fields_of, opened

pytestmark = [pytest.mark.urls("tests.inventory.urls"), pytest.mark.oldest]

AWKWARD = [
    *("=1+1", "+1", "-1", "@A1", "\t=1", " =1", "\uff1d1", "'", "'a", '="7"', "007", "7", "a "),
    *("a", "a;=1", "a;'=1", 'a;"=1', "a\n@b", "a\t+1", "a;'b"),
    *("A", "a,b", 'a"b', "a;b", "a\r\nb", "€™🍺", "#N/A", "1.2E+12", "Total"),
]


@pytest.fixture(autouse=True)
def several_pages(monkeypatch):
    monkeypatch.setattr(exports, "_PAGE", 3)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def download(client, url):
    return rows(client.get(url).getvalue().decode("utf-8-sig"))


def test_the_stock_loads_again_unchanged_and_no_cell_is_a_formula(database, tmp_path):
    for units, text in enumerate(AWKWARD, start=1):
        item = ledger.restock(text, units, store=text, reference=text, reason=text, user=text)
        ledger.freeze(text, {item: 1})
    ledger.restock("ROOM", 2, date=datetime.date(2030, 4, 3))
    before, stock = shelves(), command("export", "stock")
    (tmp_path / "stock.csv").write_bytes(stock.encode())
    said = command("load", tmp_path / "stock.csv", reference="again")
    assert f"New items: 0. Changed: 0. Unchanged: {len(before)}." in said
    assert shelves() == before
    for row in rows(stock) + rows(command("export", "log")):
        texts = [cell for name, cell in row.items() if name != "available"]
        assert not [cell for cell in texts if re.match(r"[-=+@\s\uff1d]", cell)]
    assert not re.search(r'[;\t\n]"*[-=+@]', stock)  # As Excel splits it in much of Europe.


@only_on("sqlite")
def test_an_ascii_locale_spoils_neither_an_export_nor_a_dry_run(database, tmp_path):
    ledger.restock("€🍺", 1)
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\r\n")
    call_command("inventory", "export", "stock", stdout=output)
    assert output.buffer.getvalue().endswith("used\r\n€🍺,,,1,1,0,0\r\n".encode())

    (sheet := tmp_path / "stock.csv").write_bytes("sku,qty\n€,2".encode())
    call_command("inventory", "load", sheet, "--dry-run", reference="r", stdout=output)
    output.flush()
    assert rb"\u20ac: new -> 2" in output.buffer.getvalue()


def test_the_logs_changes_sum_to_the_counters(mug, cap):
    ledger.freeze("late", {cap: 1}, expires_in=0)
    ledger.expire()
    ledger.freeze("o", {mug: 3, cap: 1})
    ledger.amend("o", {mug: 5}, reference="a")
    ledger.extend("o", expires_in=900)
    ledger.deduct("o", {mug: 3}, reference="parcel")
    ledger.refund("o", {mug: 1}, reference="r", restock=False)
    ledger.transfer("MUG", 1, source="", target="York", reference="van")
    ledger.count({"CAP": 2}, reference="c")
    ledger.restock("MUG", -1)
    log = rows(command("export", "log"))
    for item in Inventory.objects.all():
        own = [row for row in log if (row["sku"], row["store"]) == (item.sku, item.store)]
        sums = (sum(int(row[name]) for row in own) for name in ("available", "frozen", "used"))
        assert tuple(sums) == counters(item)
    assert (log[-1]["step"], log[2]["order"]) == ("write-off", "late")


@only_on("sqlite")
class TestPeriods:
    TIMES = ["04-30 23:59:59", "05-01 00:00:00", "05-31 23:59:59", "06-01 00:00:00"]
    MAY = ["2020-05-01 00:00:00+09:00", "2020-05-31 23:59:59+09:00"]

    @pytest.fixture(autouse=True)
    def around_may(self, database, settings):
        settings.TIME_ZONE = "Asia/Tokyo"
        for time in self.TIMES:
            moment = datetime.datetime.fromisoformat(f"2020-{time}+09:00")
            with time_machine.travel(moment.timestamp(), tick=False):
                ledger.restock("MUG", 1)

    def test_both_days_count_whole_in_the_local_zone(self):
        log = command("export", "log", "--since=2020-05-01", "--until=2020-05-31")
        assert [row["created_at"] for row in rows(log)] == self.MAY

    def test_last_month_is_one_download(self, boss):
        with time_machine.travel("2020-06-15"):
            query = re.search(r'href="([^"]+)">Last month', boss.get(LOG).text)[1]
        page = boss.get(LOG + query.replace("&amp;", "&")).text
        link = re.search(r'href="([^"]+)">Download CSV', page)[1].replace("&amp;", "&")
        assert [row["created_at"] for row in download(boss, link)] == self.MAY

    @pytest.mark.parametrize(
        "words",
        [
            "stock --since=2020-05-01",
            "log --since=1/5/2020",
            "orders",
            "log --restock",
            "log --since=2020-05-02 --until=2020-05-01",
        ],
    )
    def test_bad_options(self, words):
        with pytest.raises(CommandError, match="--"):
            command("export", *words.split())


@only_on("sqlite")
class TestDownloads:
    def test_each_list_keeps_its_search_and_its_permission(self, boss, mug, cap):
        ledger.freeze("=order", {mug: 1})
        assert [row["sku"] for row in download(boss, f"{STOCK}export/?q=mu&o=-1")] == ["MUG"]
        assert [row["reference"] for row in download(boss, f"{ORDERS}export/")] == ["'=order"]
        assert len(download(boss, f"{LOG}export/?q=mug")) == 2
        assert boss.get(f"{LOG}export/?nonsense=1").url == f"{LOG}?e=1"
        boss.force_login(clerk_with("view_inventory"))
        statuses = [boss.get(f"{url}export/").status_code for url in (STOCK, ORDERS, LOG)]
        assert statuses == [200, 403, 403]
        assert boss.get(f"{STOCK}upload/").status_code == 403

    def test_it_streams_under_asgi_too(self, boss, mug):
        """By the real handler: Django's test client trips on django-valkey's async receiver."""

        async def download():
            cookies = {name: morsel.value for name, morsel in boss.cookies.items()}
            transport = httpx.ASGITransport(ASGIHandler())
            async with httpx.AsyncClient(transport=transport, cookies=cookies) as client:
                return await client.get(f"http://testserver{STOCK}export/")

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "StreamingHttpResponse must consume")
            assert async_to_sync(download)().content.endswith(b"\r\nMUG,,,10,10,0,0\r\n")


@only_on("sqlite")
class TestUploads:
    URL = f"{STOCK}upload/"

    def send(self, client, values, text=None):
        file = {"file": SimpleUploadedFile("a.csv", text.encode())} if text else {}
        return client.post(self.URL, values | file, follow=True)

    def test_a_delivery_counts_once_and_only_after_its_preview(self, boss, mug):
        values = opened(boss, self.URL) | {"step": "restock", "reference": "note-1"}
        assert "Choose the file" in self.send(boss, values).text
        preview = fields_of(self.send(boss, values, "sku,qty\nMUG,5")) | {"file": ""}
        assert counters(mug) == (10, 0, 0)
        assert "Loaded. New items: 0. Changed: 1." in self.send(boss, preview).text
        assert "counts only once" in self.send(boss, preview).text
        assert (counters(mug), mug.operations.latest("pk").user) == ((15, 0, 0), "boss")

    def test_a_count_can_say_when_it_was_made(self, boss, mug):
        with time_machine.travel(datetime.timedelta(minutes=2)):
            at = timezone.localtime()
        with time_machine.travel(datetime.timedelta(minutes=4)):
            ledger.restock("MUG", -3)
            when = {"at_0": f"{at:%Y-%m-%d}", "at_1": f"{at:%H:%M}", "reference": "c"}
            page = self.send(boss, opened(boss, self.URL) | when, "sku,qty\nMUG,9").text
            self.send(boss, dict(re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', page)))
        assert counters(mug) == (6, 0, 0)

    def test_the_preview_tells_of_what_has_moved_since_the_page_was_opened(self, boss, mug):
        values, sheet = opened(boss, self.URL) | {"reference": "c"}, "sku,qty\nMUG,15"
        assert "have moved" not in self.send(boss, values, sheet).text
        ledger.restock("MUG", 5)
        assert "moved since you opened this page: 1." in self.send(boss, values, sheet).text

    def test_a_file_too_large_to_carry_is_chosen_again(self, boss, mug, settings):
        settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10_000
        before, values = everything(), opened(boss, self.URL) | {"reference": "c"}
        page = self.send(boss, values, "sku,qty\nMUG,5")
        assert "choose it once more" in page.text
        assert "Nothing has changed yet" in self.send(boss, fields_of(page), "sku,qty\nMUG,6").text
        assert everything() == before
        self.send(boss, fields_of(page), "sku,qty\nMUG,5")
        assert counters(mug) == (5, 0, 0)
