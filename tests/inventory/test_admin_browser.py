import csv
import datetime

import pytest
from django.contrib.auth.models import User

from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory
from tests.inventory.helpers import counters, everything, only_on
from tests.inventory.test_admin import LOG, ORDERS, STOCK, clerk_with
from tests.operations.live_site import live_site
from tests.support.browser import expect

pytestmark = [only_on("sqlite"), pytest.mark.urls("tests.inventory.urls")]

CUT_OFF = """[document.documentElement, ...document.querySelectorAll(".results")]
    .some(box => box.scrollWidth > box.clientWidth)"""
SEND_TWICE = """async form => {
    await fetch(location, {method: "POST", body: new FormData(form), redirect: "manual"});
    form.requestSubmit();
}"""


@pytest.fixture
def page(browser, database, client):
    client.force_login(User.objects.create_superuser("ann"))
    errors = []
    with live_site() as url, browser.new_context(base_url=url) as context:
        page = context.new_page()
        sign_in(page, client, url)
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def sign_in(page, client, url):
    session = client.cookies["sessionid"].value
    page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])


def fill(page, url, verb, **values):
    page.goto(url)
    page.locator(".object-tools").get_by_role("link", name=verb).click()
    for name, value in values.items():
        page.locator(f"[name={name}]").fill(str(value))
    return page.get_by_role("button", name=verb)


def message(page):
    return page.locator(".messagelist li").last


def test_two_write_offs_for_one_reason_both_count(page, mug):
    for left in (9, 8):
        fill(page, f"{STOCK}{mug.pk}/change/", "Write off", quantity=1, reason="damaged").click()
        expect(message(page)).to_have_text(f"Wrote off 1 of MUG. Now available: {left}.")
    page.goto(LOG)
    expect(page.locator(".field-step")).to_have_text(["Write-off", "Write-off", "Restock"])
    expect(page.locator(".field-details").first).to_have_text("damaged · by ann")


def test_a_form_sent_twice_counts_once_and_says_what_happened(page, mug):
    fill(page, STOCK, "Write off", sku="MUG", quantity=2, reason="lost")
    page.locator(".stock-step").evaluate(SEND_TWICE)
    expect(message(page)).to_contain_text("Wrote off 2 of MUG. It was already in the log")
    assert counters(mug) == (8, 0, 0)


def test_a_double_click_counts_once(page, mug):
    fill(page, f"{STOCK}{mug.pk}/change/", "Restock", quantity=2).dblclick()
    expect(message(page)).to_contain_text("Restocked MUG by +2.")
    assert counters(mug) == (12, 0, 0)


def test_each_tab_counts_and_meets_the_stock_as_it_now_stands(page, mug):
    item, other = f"{STOCK}{mug.pk}/change/", page.context.new_page()
    first, second = (fill(tab, item, "Write off", quantity=6, reason="x") for tab in (page, other))
    first.click()
    expect(message(page)).to_contain_text("Now available: 4.")
    second.click()
    expect(other.locator(".errornote")).to_contain_text("MUG (wanted 6, available 4)")
    other.get_by_label("Quantity").fill("3")
    second.click()
    expect(message(other)).to_have_text("Wrote off 3 of MUG. Now available: 1.")


def test_a_mistyped_sku_is_queried_and_can_be_removed(page):
    teapot = ledger.restock("TEAPOT", 3)
    before = everything()
    button = fill(page, STOCK, "Restock", sku="teapot", quantity=5)
    button.click()
    expect(page.get_by_role("alert")).to_contain_text("These exist: TEAPOT.")
    assert everything() == before

    page.get_by_label("Create “teapot”").check()
    button.click()
    expect(message(page)).to_contain_text("Restocked teapot by +5.")
    page.locator("#result_list").get_by_role("link", name="teapot", exact=True).click()
    page.locator(".deletelink").click()
    expect(page.get_by_text("teapot, with 5 available")).to_be_visible()
    page.get_by_role("button", name="Yes").click()
    expect(message(page)).to_contain_text("deleted successfully")
    assert (Inventory.objects.get(), everything()) == (teapot, before)


def test_a_transfer_and_then_a_count(page, mug):
    ledger.restock("MUG", 1, store="York")
    ledger.freeze("order-7", {mug: 3})
    item = f"{STOCK}{mug.pk}/change/"
    fill(page, item, "Transfer", target="York", quantity=4, reason="van").click()
    expect(message(page)).to_have_text("Transferred 4 of MUG to York. Now available: 3.")
    button = fill(page, item, "Count", quantity=2, reason="stocktake")
    button.click()
    expect(page.locator(".errornote")).to_contain_text("'order-7'")
    expect(page.locator(".stock-orders").get_by_role("link")).to_have_text("order-7")
    page.get_by_label("On the shelf").fill("5")
    button.click()
    expect(message(page)).to_have_text("Counted 5 of MUG. Now available: 2.")


def test_the_last_lamp_is_not_sold_twice(page):
    lamp = ledger.restock("LAMP", 1)
    ledger.freeze("o", {lamp: 1})
    button = fill(page, f"{STOCK}{lamp.pk}/change/", "Count", quantity=1, reason="stocktake")
    ledger.deduct("o")
    button.dblclick()
    expect(message(page)).to_contain_text("Now available: 0.")
    page.go_back()
    expect(page.get_by_label("On the shelf")).to_have_value("")
    assert counters(lamp) == (0, 0, 1)


def test_a_restock_in_a_popup_leads_back_to_the_popup(page, mug):
    button = fill(page, f"{STOCK}?_to_field=id&_popup=1&q=mug", "Restock", sku="MUG", quantity=1)
    expect(page.locator("body.popup")).to_be_visible()
    button.click()
    expect(message(page)).to_contain_text("Now available: 11.")
    expect(page.locator("#searchbar")).to_have_value("mug")
    expect(page.locator("[data-popup-opener]")).to_have_attribute("data-popup-opener", str(mug.pk))


def test_one_upload_and_one_download(page, mug):
    def preview(text):
        sheet = {"name": "stock.csv", "mimeType": "text/csv", "buffer": text.encode()}
        page.get_by_label("File").set_input_files(sheet)
        page.get_by_role("button", name="Preview").click()

    ledger.freeze("o", {mug: 2})
    before = everything()
    fill(page, STOCK, "Upload", reference="opening")
    preview("sku;qty\nMUG;1\nPOT;<b>\n")
    expect(page.locator(".stock-problems li")).to_contain_text(["Row 2: Not enough", "B3: '<b>'"])
    preview("sku;qty\nMUG;8\n" + "".join(f"{number:04};5\n" for number in range(199)))
    expect(page.locator(".stock-changes tbody tr")).to_have_count(200)
    expect(page.locator(".stock-changes td")).to_contain_text(
        ["MUG", "10", "8", "0000", "New item"]
    )
    assert everything() == before

    ledger.deduct("o")
    page.get_by_role("button", name="Load").dblclick()
    expect(page.locator(".paginator")).to_contain_text("200 stock items")
    assert counters(mug) == (6, 0, 2)

    page.goto(f"{LOG}?step=count")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig") as file:
        assert sum(int(row["available"]) for row in csv.DictReader(file)) == 199 * 5 - 2


def test_a_clerk_sees_no_link_that_they_cannot_follow(page, client, mug):
    order = ledger.freeze("one MUG", {mug: 1})
    page.goto(STOCK)
    for permissions, urls in (
        (["view_inventory"], [STOCK, f"{STOCK}{mug.pk}/change/"]),
        (["change_inventory"], [STOCK, f"{STOCK}{mug.pk}/change/", f"{STOCK}{mug.pk}/count/"]),
        (["view_reservation"], [ORDERS, f"{ORDERS}{order.pk}/change/"]),
        (["view_inventoryoperation"], [LOG, f"{LOG}{order.operations.get().pk}/change/"]),
    ):
        client.force_login(clerk_with(*permissions))
        sign_in(page, client, page.evaluate("location.origin"))
        for url in urls:
            page.goto(url)
            expect(page.locator("#content")).to_contain_text("MUG")
            links = page.locator("#main a[href], nav a").evaluate_all("all => all.map(a => a.href)")
            assert {page.request.get(link).status for link in links} == {200}


def test_no_column_is_cut_off(page):
    day = datetime.date(2030, 9, 17)
    room = ledger.restock("DOUBLE-ROOM-SEA-VIEW", 12500, store="Scarborough", date=day)
    order = ledger.freeze("0f8fad5b-d9cb-469f-a165-70867728950e", {room: 2}, expires_in=0)
    ledger.restock(room.sku, -1, store=room.store, date=day, reason="A leak", user="ann")
    pages = [STOCK, ORDERS, f"{STOCK}{room.pk}/change/", f"{ORDERS}{order.pk}/change/"]
    for url in [*pages, f"{STOCK}transfer/", f"{STOCK}upload/", LOG]:
        page.goto(url)
        for width in (1280, 1024, 800, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert not page.evaluate(CUT_OFF), (url, width)
    expect(page.locator(".paginator")).to_contain_text("3 log entries")
