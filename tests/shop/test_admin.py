from tests.shop.helpers import log_in, reference_in, sql
from tests.support.browser import expect


def test_a_negative_price_and_an_unknown_picture_are_refused(demo, page, new_product):
    stock = new_product(1)
    log_in(page, demo.username, demo.password)
    page.goto(f"/admin/demo_shop/product/{stock.sku}/change/")
    page.get_by_label("Price").fill("-1")
    page.get_by_label("Picture").evaluate("select => select.selectedOptions[0].value = 'nothing'")
    page.get_by_role("button", name="Save", exact=True).click()

    expect(page.locator(".field-price")).to_contain_text("greater than or equal to 0")
    expect(page.locator(".field-picture")).to_contain_text("nothing is not one of the available")
    stored = sql("SELECT price, picture FROM demo_shop_product WHERE sku = %s", stock.sku)
    assert stored == [(2.5, "parcel")]


def test_an_order_is_found_and_shows_its_status_and_lines(demo, page, shopper, new_product):
    stock = new_product(5, "Egg cosy")
    numbers = []
    for ending in ("cancel", "pay"):
        shopper.add([(stock.sku, 2)])
        order = shopper.place_order()
        shopper.submit(f"{order}{ending}/")
        numbers.append(reference_in(order)[:8].upper())
    log_in(page, demo.username, demo.password)
    found = page.locator("#result_list tbody th")

    page.goto(f"/admin/demo_shop/order/?q={numbers[0]}")
    expect(found).to_have_text(numbers[:1])
    page.goto("/admin/demo_shop/order/?q=cosy")
    expect(found).to_have_count(2)
    page.get_by_role("link", name="Paid").click()
    expect(found).to_have_text(numbers[1:])
    found.get_by_role("link").click()

    expect(page.locator(".field-status")).to_contain_text("Paid")
    expect(page.locator("#lines-0")).to_contain_text("Egg cosy")
    expect(page.locator("#lines-0 .field-total")).to_have_text("5.00")


def test_a_price_that_someone_else_changed_is_not_erased(demo, page, new_product):
    stock = new_product(1)
    log_in(page, demo.username, demo.password)
    page.goto(f"/admin/demo_shop/product/{stock.sku}/change/")
    sql("UPDATE demo_shop_product SET price = 3 WHERE sku = %s", stock.sku)
    page.get_by_label("Price").fill("4")
    page.get_by_role("button", name="Save", exact=True).click()

    expect(page.locator(".field-price")).to_contain_text("Someone else has changed this to “3.00”")
    assert sql("SELECT price FROM demo_shop_product WHERE sku = %s", stock.sku) == [(3,)]
