import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpResponse

from django_distlock import distlock
from django_distlock.inventory import ledger
from tests.shop.helpers import EMAIL, at_once, counters, lock_of_cart, reference_in, sql
from tests.support.holders import wait_for_waiters


def test_a_double_click_is_one_order(shopper, new_product):
    stock = new_product(10)
    shopper.add([(stock.sku, 2)])
    checkout = shopper.checkout_path()
    name = lock_of_cart(shopper.cookies)

    with ThreadPoolExecutor() as pool, distlock(name):  # Both clicks are in before either runs.
        clicks = [pool.submit(shopper.submit, checkout, **EMAIL) for _ in range(2)]
        wait_for_waiters(name, 2)

    assert {click.result() for click in clicks} == {f"/orders/{reference_in(checkout)}/"}
    assert counters(stock) == (8, 2, 0)
    assert "Your cart is empty" in shopper.get("/cart/").text


def test_a_late_repeat_leaves_the_next_cart_alone(shopper, new_product):
    stock = new_product(10)
    shopper.add([(stock.sku, 2)])
    checkout = shopper.checkout_path()
    order = shopper.submit(checkout, **EMAIL)
    shopper.add([(stock.sku, 3)])

    assert shopper.submit(checkout, **EMAIL) == order
    assert counters(stock) == (8, 2, 0)
    assert shopper.place_order() != order
    assert counters(stock) == (5, 5, 0)


def test_concurrent_checkouts_sell_exactly_the_stock(demo, new_product):
    scarce, plenty = new_product(5), new_product(100)
    with ExitStack() as stack:
        clicks = []
        for _ in range(16):
            shopper = stack.enter_context(demo.shopper())
            shopper.add([(plenty.sku, 2), (scarce.sku, 1)])
            clicks.append(partial(shopper.post, shopper.checkout_path(), data=EMAIL))
        responses = at_once(clicks)

    assert sorted(response.status_code for response in responses) == [302] * 5 + [409] * 11
    assert counters(scarce) == (0, 5, 0)
    assert counters(plenty) == (90, 10, 0)
    assert ledger.audit() == []


def test_concurrent_additions_all_reach_the_cart(shopper, new_product):
    stock = new_product(100)
    at_once([partial(shopper.add, [(stock.sku, 1)])] * 16)
    shopper.place_order()
    assert counters(stock) == (84, 16, 0)


def test_a_stale_page_orders_nothing(shopper, new_product):
    stock = new_product(10)
    shopper.add([(stock.sku, 1)])
    stale = shopper.checkout_path()
    shopper.submit("/cart/change/", sku=stock.sku, quantity=9)

    assert shopper.submit(stale, **EMAIL) == "/cart/"
    assert "Your cart has changed" in shopper.get("/cart/").text
    assert counters(stock) == (10, 0, 0)


def test_the_sold_out_page_names_what_is_short_and_keeps_the_cart(shopper, new_product):
    short, enough = new_product(2, "<b>Rare</b>"), new_product(5, "Common")
    shopper.add([(short.sku, 2), (enough.sku, 1), (short.sku, 1)])
    checkout = shopper.checkout_path()

    page = shopper.post(checkout, data=EMAIL)

    assert page.status_code == 409
    for text in ("Sold out", "&lt;b&gt;Rare&lt;/b&gt;", "You wanted 3", "2 left"):
        assert text in page.text
    assert "Common" not in page.text
    assert counters(enough) == (5, 0, 0)
    ledger.restock(short.sku, 1)
    shopper.submit(checkout, **EMAIL)
    assert (counters(short), counters(enough)) == ((0, 3, 0), (4, 1, 0))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sku": "MUG", "quantity": "-1"}, "whole number from 0 to 100,000"),
        ({"sku": "MUG", "quantity": "1.5"}, "whole number from 0 to 100,000"),
        ({"sku": "MUG", "quantity": "9" * 5000}, "whole number from 0 to 100,000"),
        ({"sku": "MUG", "quantity": "100000"}, "whole number from 0 to 100,000"),
        ({"sku": ["MUG", "NOTHING"], "quantity": [1, 1]}, "does not sell that"),
        ({"sku": "MUG\0", "quantity": 1}, "Null characters"),
        ({"sku": "MUG"}, "one quantity for each product"),
    ],
)
def test_a_bad_addition_says_why_and_changes_nothing(shopper, fields, cause):
    shopper.add([("MUG", 1)])
    checkout = shopper.checkout_path()
    page = shopper.post("/cart/add/", data=fields)
    assert page.status_code == 400
    assert cause in page.text
    assert shopper.checkout_path() == checkout


def test_a_bad_address_orders_nothing(shopper, new_product):
    stock = new_product(1)
    shopper.add([(stock.sku, 1)])
    page = shopper.post(shopper.checkout_path(), data={"email": "a@example.com\nBcc: b"})
    assert page.status_code == 400
    assert "Enter a valid email address" in page.text
    assert counters(stock) == (1, 0, 0)


def test_quantities_that_the_total_did_not_count_are_saved_and_shown_first(shopper, new_product):
    stock = new_product(10)
    shopper.add([(stock.sku, 1)])
    checkout = shopper.checkout_path()
    typed = {"sku": stock.sku, "quantity": 4} | EMAIL | key_on_cart_page(shopper)
    for _ in range(2):  # A browser shows only the answer to a double click's second half.
        page = shopper.post(checkout, data=typed, follow_redirects=True).text
        assert "nothing was ordered" in page
        assert "$10.00" in page
    assert counters(stock) == (10, 0, 0)
    shopper.place_order()
    assert counters(stock) == (6, 4, 0)


def test_adding_more_than_is_left_warns(shopper, new_product):
    shopper.add([(new_product(1).sku, 3)])
    assert "more than is in stock" in shopper.get("/").text
    assert "Only 1 left" in shopper.get("/cart/").text


@pytest.mark.parametrize("path", ["/cart/add/", "/cart/change/", f"/checkout/{uuid.UUID(int=1)}/"])
def test_reopening_the_answer_to_a_form_leads_to_the_cart(shopper, path):
    assert shopper.get(path).headers["Location"] == "/cart/"
    assert shopper.put(path).status_code == 405


@pytest.mark.parametrize("cookie", ["session", "visitor", "visitor_of_a_moved_folder"])
def test_a_cart_stored_under_an_earlier_cookie_is_still_its_visitors(
    demo, new_product, settings, cookie
):
    stock, visitor = new_product(5), uuid.uuid4().hex
    columns = "demo_shop_cart (visitor, quantities, reference)"
    sql(f"INSERT INTO {columns} VALUES (%s, %s, %s)", visitor, f'{{"{stock.sku}": 2}}', visitor)
    settings.SECRET_KEY = (demo.folder / "secret-key").read_text()
    session = SessionStore()
    session["visitor"] = visitor
    session.create()

    name, earlier = f"demo_shop_{cookie}", HttpResponse()
    earlier.set_signed_cookie(name, visitor)

    shopper = demo.shopper()
    shopper.cookies[name] = (
        session.session_key if cookie == "session" else earlier.cookies[name].value
    )
    with shopper:
        session.delete()
        del shopper.cookies[name]
        shopper.place_order()

    assert counters(stock) == (3, 2, 0)


def test_zero_removes_a_line(shopper):
    shopper.add([("MUG", 1)])
    shopper.submit("/cart/change/", sku="MUG", quantity=0)
    assert "Your cart is empty" in shopper.get("/cart/").text


def key_on_cart_page(shopper):
    (key,) = re.findall(r'name="idempotency_key" value="([^"]+)"', shopper.get("/cart/").text)
    return {"idempotency_key": key}


def test_one_form_is_replayed_and_another_tabs_finds_the_order(shopper, new_product):
    stock = new_product(10)
    shopper.add([(stock.sku, 2)])
    checkout, one_tab, other = (
        shopper.checkout_path(),
        key_on_cart_page(shopper),
        key_on_cart_page(shopper),
    )
    answers = [shopper.post(checkout, data=EMAIL | key) for key in (one_tab, one_tab, other)]
    assert ["Idempotent-Replayed" in answer.headers for answer in answers] == [False, True, False]
    assert {each.headers["Location"] for each in answers} == {f"/orders/{reference_in(checkout)}/"}
    assert counters(stock) == (8, 2, 0)


def test_a_refused_order_keeps_what_was_typed(shopper, new_product):
    stock = new_product(2)
    shopper.add([(stock.sku, 3)])
    typed = {"sku": stock.sku, "quantity": 3, "email": "typed@example.com"}
    refusal = shopper.post(shopper.checkout_path(), data=typed | key_on_cart_page(shopper))
    assert refusal.status_code == 409
    page = shopper.get("/cart/").text
    assert 'value="typed@example.com"' in page
    assert 'name="quantity" value="3"' in page
