import uuid

import pytest
from django.contrib.auth.models import Permission, User

from django_distlock.inventory import ledger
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


@pytest.fixture
def log_in_with(page, backstage, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]

    def as_staff(*permissions):
        staff = User.objects.create_user(uuid.uuid4().hex, password="secret", is_staff=True)
        staff.user_permissions.set([Permission.objects.get(codename=each) for each in permissions])
        log_in(page, staff.username, "secret")

    return as_staff


PRODUCT_PERMISSIONS = "view_product add_product change_product delete_product"


@pytest.mark.parametrize(
    ("permissions", "paths", "linked"),
    [
        ("view_order", ["order/{order}/change"], []),
        ("view_product", ["product/{sku}/change"], []),
        (PRODUCT_PERMISSIONS, ["product/add", "product/{sku}/change", "product/{sku}/delete"], []),
        (
            "view_order view_reservation view_product view_inventory",
            ["order/{order}/change", "product/{sku}/change"],
            ["reservation", "product", "stock"],
        ),
    ],
)
def test_staff_get_only_links_that_they_may_follow(
    page, shopper, new_product, log_in_with, permissions, paths, linked
):
    sku = new_product(1, "Egg cosy").sku
    shopper.add([(sku, 1)])
    order = reference_in(shopper.place_order())
    log_in_with(*permissions.split())

    links, fields = set(), []
    for path in paths:
        assert page.goto(f"/admin/demo_shop/{path.format(order=order, sku=sku)}/").ok
        links.update(page.locator("a[href]").evaluate_all("all => all.map((a) => a.pathname)"))
        fields += [each for each in linked if page.locator(f".field-{each} a").count()]
        if "order" in path:
            expect(page.locator("#lines-0")).to_contain_text("Egg cosy")

    assert [link for link in links if not page.request.get(link).ok] == []
    assert fields == linked


def test_staff_who_may_not_see_stock_still_add_and_edit_a_product(page, log_in_with):
    stock = ledger.restock(f"TEST-{uuid.uuid4().hex}", 1)
    log_in_with(*PRODUCT_PERMISSIONS.split())
    page.goto("/admin/demo_shop/product/add/")
    for label, text in {"SKU:": stock.sku, "Name:": "Spoon", "Price:": "1"}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Stock:").select_option(label=stock.sku)
    page.get_by_role("button", name="Save and continue").click()
    expect(page.locator(".messagelist")).to_contain_text("was added")
    page.get_by_label("Price:").fill("2")
    page.get_by_role("button", name="Save", exact=True).click()

    expect(page.locator(".messagelist")).to_contain_text("was changed")
    stored = sql("SELECT price, stock_id FROM demo_shop_product WHERE sku = %s", stock.sku)
    assert stored == [(2, stock.pk)]
