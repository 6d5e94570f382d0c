"""Double clicks, second tabs and a phone, in Chromium."""

from datetime import timedelta

import pytest
from django.utils import timezone

from django_distlock import distlock
from django_distlock.inventory import ledger
from django_distlock.inventory.models import Reservation
from tests.shop.helpers import counters, lock_of_cart, log_in, sql
from tests.support.browser import expect
from tests.support.holders import wait_for_waiters

PHONE = {"width": 375, "height": 667}


def button(page, name):
    return page.get_by_role("button", name=name)


def fill_cart(page, *stocks):
    page.goto("/cart/")
    token = page.locator("[name=csrfmiddlewaretoken]").first.input_value()
    for stock in stocks:
        form = {"csrfmiddlewaretoken": token, "sku": stock.sku, "quantity": 1}
        page.request.post("/cart/add/", form=form, max_redirects=0)
    page.reload()


def lock_of(page):
    return lock_of_cart({cookie["name"]: cookie["value"] for cookie in page.context.cookies()})


def stop_animations(page):
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})


def is_pressable(target, after):
    """Whether a pointer reaches it at that many milliseconds. Call `stop_animations` first."""
    return target.evaluate(
        """(target, after) => {
            for (const each of target.getAnimations()) each.currentTime = after;
            target.scrollIntoView({ block: "center" });
            const { x, y } = target.getBoundingClientRect();
            return document.elementFromPoint(x + 8, y + 8) === target;
        }""",
        after,
    )


def second_click(page, target):
    """The second half of a double click lands on `target`. Return whether it took effect."""
    target.hover()
    page.evaluate("""addEventListener("click", (event) => {
        window.tookEffect = !event.defaultPrevented;
        event.preventDefault();
    }, { once: true })""")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    return page.evaluate("tookEffect")


@pytest.fixture
def stock(page, new_product):
    """One of five is in the cart, which is open."""
    stock = new_product(5, "Teacup")
    fill_cart(page, stock)
    return stock


def test_a_double_click_does_not_reach_the_next_page_and_refund_asks(page, new_product):
    first, second = new_product(5), new_product(5)
    fill_cart(page, first, second)
    button(page, "Remove").first.click()
    expect(button(page, "Remove")).to_have_count(1)
    assert not second_click(page, button(page, "Remove"))

    button(page, "Place order").click()
    assert not second_click(page, button(page, "Pay"))
    button(page, "Pay").click()
    refund = page.get_by_role("link", name="Refund order")
    assert not second_click(page, refund)

    refund.click()
    expect(page.locator("h1")).to_contain_text("Refund order")
    assert (counters(first), counters(second)) == ((5, 0, 0), (4, 0, 1))
    button(page, "Yes, refund it").click()
    expect(page.locator("h1 .badge")).to_have_text("Refunded")
    assert counters(second) == (5, 0, 0)


def test_a_slow_second_click_or_tap_presses_nothing_costly_on_the_next_page(page, stock):
    """Neither is reported as half of a double click."""

    def assert_waits(name):
        target = button(page, name)
        expect(target).to_be_visible()
        page.wait_for_load_state()
        assert [is_pressable(target, after) for after in (0, 800, 1400, 1600)] == [0, 0, 0, 1]

    stop_animations(page)
    page.reload()
    assert_waits("Remove")
    assert [is_pressable(button(page, "Place order"), after) for after in (0, 600)] == [0, 1]
    sql("UPDATE demo_shop_product SET price = 4 WHERE sku = %s", stock.sku)
    button(page, "Place order").click()
    expect(page.get_by_text("Your cart has changed")).to_be_visible()
    assert_waits("Place order")
    button(page, "Place order").click()
    assert_waits("Cancel order")
    assert_waits("Pay")
    button(page, "Pay").click()
    page.get_by_role("link", name="Refund order").press("Enter")
    assert_waits("Yes, refund it")


def test_quick_additions_all_reach_the_cart_but_a_second_tap_does_not(page, new_product):
    first, second = new_product(5, "Teacup"), new_product(5, "Saucer")
    stop_animations(page)
    page.goto("/")
    name = lock_of(page)
    with distlock(name):  # All the clicks come before the first is answered.
        for stock in (first, second):
            add = page.locator(f"#{stock.sku} button")
            assert is_pressable(add, after=0)
            add.click(no_wait_after=True)
            assert not is_pressable(add, after=300)
        wait_for_waiters(name, 1)
        page.get_by_role("link", name="Cart 0").click(no_wait_after=True)

    expect(page.get_by_label("Quantity of Teacup")).to_have_value("1")
    expect(page.get_by_label("Quantity of Saucer")).to_have_value("1")


def test_a_change_made_offline_is_said_and_its_total_is_shown_before_ordering(page, stock):
    page.context.set_offline(True)
    page.get_by_label("Quantity").fill("5")
    page.get_by_label("Quantity").blur()
    expect(page.get_by_role("alert")).to_contain_text("may not be saved")
    page.context.set_offline(False)

    button(page, "Place order").click()
    expect(page.get_by_text("nothing was ordered")).to_be_visible()
    expect(page.locator("#total")).to_have_text("$12.50")
    assert counters(stock) == (5, 0, 0)


def test_an_addition_made_offline_is_said_and_can_be_repeated(page, new_product):
    card = page.locator(f"#{new_product(5).sku}")
    page.goto("/")
    page.context.set_offline(True)
    card.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("may not be saved")
    page.context.set_offline(False)

    card.get_by_role("button").click()
    expect(card).to_contain_text("1 in your cart")
    expect(page.get_by_role("status")).to_have_text("Added to your cart.")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_stale_sold_out_page_does_not_refill_a_cart_that_was_ordered(page, new_product):
    stock = new_product(1)
    fill_cart(page, stock, stock)
    button(page, "Place order").click()
    expect(page.locator("h1")).to_have_text("Sold out")
    ledger.restock(stock.sku, 1)
    other = page.context.new_page()
    other.goto("/cart/")
    button(other, "Place order").click()
    expect(other.get_by_role("timer")).to_be_visible()

    button(page, "Keep what is available").click()
    expect(page.get_by_text("Your cart has changed")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Your cart is empty")


def test_the_page_changes_when_the_time_is_up(page, stock):
    button(page, "Place order").click()
    expect(page.get_by_role("timer")).to_be_visible()
    hold = Reservation.objects.filter(operations__inventory=stock)
    hold.update(expires_at=timezone.now() + timedelta(seconds=2))
    page.reload()

    expect(page.locator("h1 .badge")).to_have_text("Expired")
    expect(button(page, "Pay")).to_have_count(0)
    assert counters(stock) == (5, 0, 0)


def test_the_cart_and_orders_outlive_the_admins_login_and_logout(demo, page, stock):
    button(page, "Place order").click()
    expect(page.get_by_role("timer")).to_be_visible()
    order = page.url
    fill_cart(page, stock)
    admin = page.context.new_page()
    log_in(admin, demo.username, demo.password)
    button(admin, "Log out").click()
    expect(admin.locator("#content h1")).to_have_text("Logged out")

    page.get_by_label("Send the receipt to").fill("me@example.org")
    button(page, "Place order").click()
    expect(page.locator("h1")).to_have_text("That page was out of date")
    page.get_by_role("link", name="Go back").click()

    expect(page.get_by_label("Send the receipt to")).to_have_value("me@example.org")
    expect(page.get_by_label("Quantity of Teacup")).to_have_value("1")
    page.goto(order)
    expect(page.locator("h1 .badge")).to_have_text("Awaiting payment")


def test_the_address_is_kept_and_the_sold_out_page_can_be_reopened(page, new_product):
    fill_cart(page, new_product(5, "Saucer"), new_product(2, "Teacup"))
    address = page.get_by_label("Send the receipt to")
    address.fill("half@")
    button(page, "Remove").first.click()
    expect(button(page, "Remove")).to_have_count(1)
    expect(address).to_have_value("half@")

    address.fill("me@example.org")
    page.get_by_label("Quantity").fill("3")
    button(page, "Place order").click()
    expect(page.locator("h1")).to_have_text("Sold out")
    page.goto(page.url)
    expect(page.locator(".lines")).to_contain_text("Only 2 left")
    expect(address).to_have_value("me@example.org")

    address.press("Enter")
    button(page, "Keep what is available").click()
    expect(page.get_by_label("Quantity")).to_have_value("2")
    expect(address).to_have_value("me@example.org")


def test_keys_change_a_quantity_and_a_typed_one_is_ordered(page, stock):
    quantity = page.get_by_label("Quantity")
    quantity.focus()
    for key in ("ArrowUp", "ArrowUp", "ArrowUp", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#total")).to_have_text("$7.50")
    expect(page.get_by_role("link", name="Cart 3")).to_be_visible()
    expect(quantity).to_be_focused()
    assert counters(stock) == (5, 0, 0)

    name = lock_of(page)
    with distlock(name):  # The click comes while the edit is still being saved.
        quantity.fill("4")
        quantity.blur()
        wait_for_waiters(name, 1)
        button(page, "Place order").click(no_wait_after=True)

    expect(page.get_by_role("timer")).to_be_visible()
    assert counters(stock) == (1, 4, 0)


def test_editing_a_stale_tab_does_not_order_what_it_never_showed(page, stock, new_product):
    fill_cart(page.context.new_page(), new_product(5, "Saucer"))
    page.evaluate("""() => {
        const quantity = document.querySelector("#cart [name=quantity]");
        quantity.value = 2;
        quantity.dispatchEvent(new Event("change", { bubbles: true }));
        quantity.form.requestSubmit();
    }""")  # In one go, so that the order is asked for while the edit is still being saved.

    expect(page.get_by_text("Your cart has changed")).to_be_visible()
    expect(page.get_by_label("Quantity of Saucer")).to_be_visible()
    assert counters(stock) == (5, 0, 0)


def test_a_new_price_and_a_withdrawn_product_are_said_before_ordering(page, new_product):
    dearer, gone = new_product(5, "Teacup"), new_product(5, "Saucer")
    fill_cart(page, dearer, gone)
    sql("UPDATE demo_shop_product SET price = 4 WHERE sku = %s", dearer.sku)
    button(page, "Place order").click()
    expect(page.locator(".lines")).to_contain_text("The price was $2.50")

    sql("DELETE FROM demo_shop_product WHERE sku = %s", gone.sku)
    button(page, "Place order").click()
    expect(page.get_by_text("Saucer is no longer sold")).to_be_visible()
    expect(page.get_by_role("link", name="Cart 1")).to_be_visible()
    assert counters(dearer) == (5, 0, 0)

    button(page, "Dismiss").click()
    expect(page.get_by_text("no longer sold")).to_have_count(0)
    button(page, "Place order").click()
    expect(page.get_by_role("timer")).to_be_visible()
    expect(page.locator(".total")).to_contain_text("$4.00")


def test_on_a_phone_adding_keeps_the_place_and_stops_at_the_stock(page, new_product):
    stock = new_product(2)
    page.set_viewport_size(PHONE)
    page.goto("/")
    card = page.locator(f"#{stock.sku}")
    card.get_by_role("button").hover()
    place = card.bounding_box()

    card.get_by_role("button").dblclick()
    expect(card).to_contain_text("1 in your cart")
    page.wait_for_load_state()
    assert card.bounding_box() == pytest.approx(place, abs=1)
    card.get_by_role("button").click()
    expect(card.get_by_role("button", name="All in cart")).to_be_disabled()

    ledger.restock(stock.sku, -1)
    page.goto("/cart/")
    expect(page.locator(".lines")).to_contain_text("Only 1 left")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_it_works_without_scripts(browser, demo, new_product):
    stock = new_product(5)
    with browser.new_page(base_url=demo.url, java_script_enabled=False) as page:
        fill_cart(page, stock)
        page.get_by_label("Send the receipt to").fill("me@example.org")
        page.get_by_label("Quantity").fill("2")
        page.get_by_label("Quantity").press("Enter")
        expect(page.locator("#total")).to_have_text("$5.00")
        expect(page.get_by_label("Send the receipt to")).to_have_value("me@example.org")
        page.get_by_label("Quantity").fill("3")
        button(page, "Place order").press("Enter")
        expect(page.locator("#total")).to_have_text("$7.50")
        assert counters(stock) == (5, 0, 0)
        button(page, "Place order").press("Enter")
        expect(page.get_by_role("timer")).to_be_visible()
    assert counters(stock) == (2, 3, 0)
