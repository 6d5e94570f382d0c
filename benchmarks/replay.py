"""Replay a day of orders through the demo shop, over HTTP, on a private PostgreSQL.

python -m benchmarks.replay [--orders CSV]
"""

import argparse
import math
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import django
import httpx
from django.conf import settings
from django.db import transaction

from benchmarks.orders import demand, load_orders
from demo_shop.management.arguments import whole_number
from tests.shop.demo import running_demo
from tests.support.servers import NotInstalled, PostgresServer
from tests.support.waiting import wait_until

CANCEL_EVERY = 5


class Stopwatch:
    def __init__(self):
        self.times = defaultdict(list)

    @contextmanager
    def __call__(self, step):
        started = time.perf_counter()
        yield
        self.times[step].append(time.perf_counter() - started)

    def report(self):
        print(f"{'step':<10}{'count':>7}{'median':>11}{'p99':>11}")
        for step, times in self.times.items():
            median, p99 = statistics.median(times), sorted(times)[math.ceil(0.99 * len(times)) - 1]
            print(f"{step:<10}{len(times):>7}{median * 1000:>8.0f} ms{p99 * 1000:>8.0f} ms")


def stock_the_shop(orders):
    """With exactly what the day wants, so that one unit astray turns an order away."""
    from demo_shop.models import Product
    from django_distlock.inventory import ledger

    with transaction.atomic():
        for sku, units in demand(orders).items():
            stock = ledger.restock(sku, units, store="replay")
            Product.objects.update_or_create(
                sku=sku, defaults={"name": sku, "price": 1, "stock": stock}
            )


def visit(demo, order, ending, timed):
    with demo.shopper() as shopper:
        with timed("fill cart"):
            shopper.add(order.lines)
        checkout = shopper.checkout_path()
        with timed("checkout"):
            placed = shopper.submit(checkout, email="you@example.com")
        with timed(ending):
            shopper.submit(f"{placed}{ending}/")


def find_faults(demo, paid, cancelled):
    """Audit the ledger, and compare the stock with what the orders themselves say."""
    from django_distlock.inventory import ledger
    from django_distlock.inventory.models import Inventory

    yield from map(str, ledger.audit())
    used, returned = demand(paid), demand(cancelled)
    for item in Inventory.objects.filter(store="replay"):
        found, expected = (item.used, item.available), (used[item.sku], returned[item.sku])
        if found != expected:
            yield f"{item.sku}: used and available are {found}, not {expected}"

    def receipts():
        return demo.output.count("Subject: Receipt")

    with suppress(TimeoutError):
        wait_until(lambda: receipts() >= len(paid))
    if receipts() != len(paid):
        yield f"{receipts()} receipts were sent for {len(paid)} payments"


def replay(orders, shoppers, database, demo):
    settings.configure(
        INSTALLED_APPS=["django_distlock.inventory", "demo_shop"],
        DATABASES={"default": database.settings},
    )
    django.setup()
    stock_the_shop(orders)
    visits = [
        (order, "pay" if number % CANCEL_EVERY else "cancel")
        for number, order in enumerate(orders, start=1)
    ]
    timed, started = Stopwatch(), time.perf_counter()
    with ThreadPoolExecutor(shoppers) as pool:
        list(pool.map(lambda each: visit(demo, *each, timed), visits))
    elapsed = time.perf_counter() - started

    lines = sum(len(order.lines) for order in orders)
    print(f"{len(orders):,} orders of {lines:,} lines, {shoppers} shoppers at a time")
    timed.report()
    print(f"{elapsed:.1f} s in all, {len(orders) / elapsed:.1f} orders per second")
    paid = [order for order, ending in visits if ending == "pay"]
    cancelled = [order for order, ending in visits if ending == "cancel"]
    if faults := list(find_faults(demo, paid, cancelled)):
        sys.exit("\n".join(["The replay does not add up:", *faults]))
    # By the server's own count, since the ledger retries some unseen.
    deadlocks = (database.folder / "log").read_text().count("deadlock detected")
    print(f"audit clean, {len(paid)} receipts, {deadlocks} deadlocks")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--orders", metavar="CSV", help="a day of orders (default: generated)")
    parser.add_argument("--shoppers", type=whole_number(1, 200), default=8, help="default: 8")
    options = parser.parse_args()
    try:
        orders = load_orders(options.orders)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    try:
        with (
            PostgresServer(durable=True) as database,
            running_demo(DATABASE_URL=database.url) as demo,
        ):
            try:
                replay(orders, options.shoppers, database, demo)
            except httpx.HTTPError as error:
                sys.exit(f"{demo.output}\nThe shop failed a request: {error}")
    except NotInstalled as reason:
        sys.exit(f"Cannot replay: {reason}.")


if __name__ == "__main__":
    main()
