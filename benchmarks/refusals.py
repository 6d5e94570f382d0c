"""What a refused `ledger.freeze` costs beside 20,000 overdue holds, and beside none.

python -m benchmarks.refusals
"""

import argparse
import datetime
import itertools
import statistics
import sys
import time
from contextlib import ExitStack

from django.db import connection, connections, models, transaction
from django.utils import timezone

from benchmarks.inventory import SERVERS  # Sets Django up.
from django_distlock.inventory import OutOfStock, ledger
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation
from tests.support.databases import create_tables, use_database
from tests.support.servers import NotInstalled

OVERDUE_HOLDS = 20_000
SOLD = 100
REFUSALS = 201

SOLD_OUT = {"PAID": "paid for", "HELD": "in live holds"}
OTHER = {"SPARE": "units to spare", "SCARCE": "only those units"}


def open_shop(overdue_holds):
    """Each overdue order holds one of both `OTHER` items, and together they hold all of one."""
    create_tables()
    with transaction.atomic():
        for sku in SOLD_OUT:
            item = ledger.restock(sku, SOLD)
            for number in range(SOLD):
                ledger.freeze(f"{sku} {number}", {item: 1}, expires_in=86_400)
                if sku == "PAID":
                    ledger.deduct(f"{sku} {number}")
        items = ledger.restock("SPARE", 2 * OVERDUE_HOLDS), ledger.restock("SCARCE", OVERDUE_HOLDS)
        abandon(overdue_holds, items)
    if ledger.audit():
        sys.exit("The stock does not add up.")
    analyze = "ANALYZE" if connection.vendor == "postgresql" else "ANALYZE TABLE"
    with connection.cursor() as cursor:
        for model in (Inventory, Reservation, InventoryOperation):
            cursor.execute(f"{analyze} {model._meta.db_table}")


def abandon(count, items):
    """Write in bulk the rows that this many calls of `freeze` would, an hour ago."""
    then = timezone.now() - datetime.timedelta(hours=1)
    orders = Reservation.objects.bulk_create(
        Reservation(reference=number, state="frozen", created_at=then, expires_at=then)
        for number in range(count)
    )
    models.QuerySet(InventoryOperation).bulk_create(
        InventoryOperation(
            inventory=item, reservation=order, kind="freeze", quantity=1, created_at=then
        )
        for order in orders
        for item in items
    )
    Inventory.objects.filter(pk__in=[item.pk for item in items]).update(
        available=models.F("available") - count, frozen=count
    )


def seconds_to_refuse(lines):
    started = time.perf_counter()
    try:
        ledger.freeze("refused", lines)
    except OutOfStock:
        return time.perf_counter() - started
    sys.exit("A sold-out item was frozen.")


def medians(shops, skus):
    """The milliseconds that each shop takes to refuse one unit of each SKU. They take turns."""
    times = {shop: [] for shop in shops}
    for number in range(REFUSALS):
        for shop in shops[:: -1 if number % 2 else 1]:
            connections["default"] = shop
            lines = dict.fromkeys(Inventory.objects.filter(sku__in=skus), 1)
            times[shop].append(seconds_to_refuse(lines))
    return [1000 * statistics.median(times[shop]) for shop in shops]


def run(name):
    with ExitStack() as stack:
        shops = []
        for overdue_holds in (0, OVERDUE_HOLDS):
            server = stack.enter_context(SERVERS[name](durable=True))
            shops.append(stack.enter_context(use_database(server.settings)))
            open_shop(overdue_holds)
        for sold_out, other in itertools.product(SOLD_OUT, OTHER):
            none, many = medians(shops, [sold_out, other])
            print(
                f"{name:<12}{SOLD_OUT[sold_out]:<16}{OTHER[other]:<18}"
                f"{none:>8.2f}{many:>8.2f}{many / none:>7.2f}x"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--database", choices=SERVERS, help="only this one (default: both)")
    options = parser.parse_args()
    print("Milliseconds to refuse an order of two lines, by the overdue holds on the other line")
    print(
        f"{'database':<12}{'sold-out line':<16}{'other line':<18}"
        f"{'none':>8}{OVERDUE_HOLDS:>8,}{'ratio':>8}"
    )
    for name in [options.database] if options.database else SERVERS:
        try:
            run(name)
        except NotInstalled as reason:
            print(f"{name:<12}skipped: {reason}")


if __name__ == "__main__":
    main()
