import logging
import sqlite3
from contextlib import closing

from demo_shop import outages
from django_distlock import LockUnavailable
from django_distlock.inventory.models import Reservation
from tests.shop.demo import running_demo
from tests.support.browser import expect
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE, wait_until


def make_holds_overdue(demo):
    path, table = demo.folder / "db.sqlite3", Reservation._meta.db_table
    with closing(sqlite3.connect(path, timeout=PATIENCE)) as database, database:
        database.execute(f"UPDATE {table} SET expires_at = created_at WHERE state = 'frozen'")


def test_without_redis_pages_are_true_the_log_is_short_and_the_receipt_follows(start, browser):
    server = start(RedisServer())
    demo = start(running_demo(REDIS_URL=server.url))
    with demo.shopper() as other:
        other.add([("LAMP", 1)])
        other.place_order()
    with browser.new_context(base_url=demo.url) as context:
        page, locks = context.new_page(), context.new_page()
        page.goto("/")
        page.locator("#MUG").get_by_role("button").click()
        page.get_by_role("link", name="Cart 1").click()
        page.get_by_role("button", name="Place order").click()
        expect(page.get_by_role("timer")).to_be_visible()
        cart = context.new_page()
        cart.goto("/")
        cart.locator("#CLOCK").get_by_role("button").click()
        cart.get_by_role("link", name="Cart 1").click()
        locks.goto("/locks/")
        panel = locks.locator("#holder")
        expect(panel).to_contain_text("Nobody holds it")
        wait_until(lambda: any(each["cmd"] == "brpop" for each in server.client.client_list()))
        before = demo.output

        server.stop()
        page.get_by_role("button", name="Pay").click()
        expect(page.locator("h1 .badge")).to_have_text("Paid")
        expect(page.locator("main")).to_contain_text("will be printed")
        expect(panel).to_contain_text("Redis is not answering")
        page.goto("/")
        expect(page.locator("#LAMP")).to_contain_text("All on hold")
        make_holds_overdue(demo)
        page.reload()
        page.locator("#LAMP").get_by_role("button").click()
        page.get_by_role("link", name="Go back").click()
        expect(page.locator(".lines b")).to_have_text(["Alarm clock"])

        cart.get_by_label("Send the receipt to").fill("me@example.org")
        cart.get_by_role("button", name="Place order").click()
        cart.get_by_role("link", name="Go back").click()
        expect(cart.get_by_label("Send the receipt to")).to_have_value("me@example.org")

        server.start()
        expect(panel).to_contain_text("Nobody holds it")
        wait_until(lambda: "1 x Stoneware mug" in demo.output, 2 * PATIENCE)
        logged = demo.output.removeprefix(before).partition("Content-Type")[0].splitlines()
        assert 1 <= len(logged) <= 2, logged
        assert all("Redis is unavailable" in line for line in logged)

        demo.stop()
        expect(panel).to_contain_text("No answer from the shop or its Redis")


def test_only_an_outages_repeats_are_kept_out_of_the_log(monkeypatch, tmp_path):
    monkeypatch.setattr(outages, "_LAST_FAILURE", tmp_path / "last")

    def passes(error):
        record = logging.makeLogRecord({"exc_info": (type(error), error, None)})
        return outages.OncePerOutage().filter(record)

    errors = [LockUnavailable(), LockUnavailable(), KeyError(), KeyError()]
    assert [passes(error) for error in errors] == [True, False, True, True]
