"""The demo's checkout, as its own project would test it. `test_shop.py` runs this."""

import os
import re

from django.test import Client, TestCase, TransactionTestCase

from demo_shop.models import Order, Product
from django_distlock.inventory import ledger
from django_distlock.testing import RaceError, fake_locks, race

SWITCHES = int(os.environ.get("RACE_SWITCHES", "1"))
OPTIONS = {"switches": SWITCHES, "max_orders": 10_000, "timeout": 60}


class Shopper:
    def __init__(self):
        client = Client()
        client.post("/cart/add/", {"sku": "LAST", "quantity": 1})
        page = client.get("/cart/").text
        (self.checkout,) = re.findall(r'action="(/checkout/[^"]+)"', page)
        (self.key,) = re.findall(r'name="idempotency_key" value="([^"]+)"', page)
        visitor = [each for each in client.cookies.values() if "visitor" in each.key]
        self.headers = {"Cookie": "; ".join(f"{each.key}={each.coded_value}" for each in visitor)}

    def order(self):
        data = {"email": "you@example.com", "idempotency_key": self.key}
        return Client().post(self.checkout, data, headers=self.headers)


class Checkout(TransactionTestCase):
    def setUp(self):
        self.enterContext(fake_locks())
        self.stock = ledger.restock("LAST", 1)
        Product.objects.create(sku="LAST", name="The last one", price=1, stock=self.stock)

    def assert_one_order(self):
        self.stock.refresh_from_db()
        assert (self.stock.available, self.stock.frozen) == (0, 1)
        assert Order.objects.get().lines.get().quantity == 1
        assert ledger.audit() == []

    def test_a_double_click_is_one_order(self):
        def check(responses):
            self.assert_one_order()
            answers = {each.get("Location") for each in responses if "Retry-After" not in each}
            assert answers == {Order.objects.get().get_absolute_url()}

        shopper = Shopper()
        race(shopper.order, shopper.order, check=check, pauses=True, **OPTIONS)

    def test_one_of_two_shoppers_gets_the_last_item(self):
        def check(responses):
            self.assert_one_order()
            assert [each.status_code for each in responses].count(302) == 1

        race(Shopper().order, Shopper().order, check=check, pauses=SWITCHES > 1, **OPTIONS)


class InATestCase(TestCase):
    def test_it_says_that_it_needs_real_commits(self):
        with self.assertRaisesMessage(RaceError, "needs real commits"):
            race(print, print, check=print)
