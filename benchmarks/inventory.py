"""Orders per second of `ledger.freeze`, beside the two usual recipes.

python -m benchmarks.inventory [--orders CSV]
"""

import argparse
import statistics
import sys
import time
from collections import Counter

import django
from django.conf import settings
from django.db import connection, models, transaction
from django.db.models import F
from django.utils import timezone

from benchmarks.orders import Order, demand, load_orders
from tests.support.databases import create_tables, empty_tables, use_database
from tests.support.processes import Child, hear, tell
from tests.support.servers import MariaDBServer, NotInstalled, PostgresServer

if not settings.configured:  # The workers start with Django set up.
    settings.configure(
        INSTALLED_APPS=["django_distlock.inventory"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    )
    django.setup()

from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation

SERVERS = {"postgresql": PostgresServer, "mariadb": MariaDBServer}
HOT_ORDERS = 560
DAYS = 2


def begin(reference, lines):
    """A new order on the ledger's tables, and its units by item key."""
    wanted = Counter()
    for item, quantity in lines:
        wanted[item.pk] += quantity
    order = Reservation(reference=reference, state="frozen", created_at=timezone.now())
    Reservation.objects.bulk_create([order])
    return order, wanted


def log(order, wanted):
    shared = {"reservation": order, "kind": "freeze", "created_at": order.created_at}
    # A plain queryset, as the log's own refuses to write.
    models.QuerySet(InventoryOperation).bulk_create(
        InventoryOperation(inventory_id=key, quantity=units, **shared)
        for key, units in wanted.items()
    )


@transaction.atomic
def with_row_locks(reference, lines):
    """Lock in key order, check, save, and log."""
    order, wanted = begin(reference, lines)
    items = list(Inventory.objects.select_for_update().filter(pk__in=wanted).order_by("pk"))
    for item in items:
        if item.available < wanted[item.pk]:
            raise ValueError(f"{item} is sold out")
        item.available -= wanted[item.pk]
        item.frozen += wanted[item.pk]
    Inventory.objects.bulk_update(items, ["available", "frozen"])
    log(order, wanted)


@transaction.atomic
def with_conditional_updates(reference, lines):
    """One `F()` update for each line, in key order, and the log."""
    order, wanted = begin(reference, lines)
    # It holds the stock for less time, but on InnoDB the log's foreign keys would deadlock.
    if logs_first := connection.vendor == "postgresql":
        log(order, wanted)
    for key, units in sorted(wanted.items()):
        item = Inventory.objects.filter(pk=key, available__gte=units)
        if not item.update(available=F("available") - units, frozen=F("frozen") + units):
            raise ValueError(f"Item {key} is sold out")
    if not logs_first:
        log(order, wanted)


RIVALS = {"row locks": with_row_locks, "F() update": with_conditional_updates}
METHODS = {**RIVALS, "ledger": ledger.freeze}


def buyer():
    """A worker: place each batch of orders that the parent hands over, once it says to go."""
    while batch := hear():
        method, orders = batch
        stock = {item.sku: item for item in Inventory.objects.all()}
        baskets = [[(stock[sku], units) for sku, units in order.lines] for order in orders]
        tell("ready")
        hear()
        for order, basket in zip(orders, baskets, strict=True):
            METHODS[method](order.reference, basket)
        tell("done")


def orders_per_second(workers, method, orders, label):
    renamed = [Order(f"{label}:{order.reference}", order.lines) for order in orders]
    for index, worker in enumerate(workers):
        worker.tell((method, renamed[index :: len(workers)]))
    for worker in workers:
        worker.hear()
    started = time.perf_counter()
    for worker in workers:
        worker.tell("go")
    for worker in workers:
        worker.hear(timeout=600)
    return len(orders) / (time.perf_counter() - started)


def measure(workers, orders, rounds):
    """The methods' rates in each round. The stock is exactly enough for all the rounds."""
    empty_tables()
    with transaction.atomic():
        for sku, units in demand(orders).items():
            ledger.restock(sku, units * rounds * len(METHODS))
    rates = {method: [] for method in METHODS}
    for number in range(rounds):
        for method in sorted(METHODS, reverse=number % 2):
            rates[method].append(orders_per_second(workers, method, orders, f"{method}{number}"))
    if ledger.audit() or Inventory.objects.filter(available__gt=0).exists():
        sys.exit("The stock does not add up after the replay.")
    return rates


def deadlocks(server):
    """By the server's own count, since the ledger retries them unseen."""
    if connection.vendor == "postgresql":
        return (server.folder / "log").read_text().count("deadlock detected")
    with connection.cursor() as cursor:
        cursor.execute("SHOW GLOBAL STATUS LIKE 'Innodb_deadlocks'")
        return int(cursor.fetchone()[1])


def run(name, workloads, processes, rounds):
    with SERVERS[name](durable=True) as server, use_database(server.settings):
        create_tables()
        workers = [Child(buyer) for _ in range(processes)]
        try:
            for workload, orders in workloads.items():
                rates = measure(workers, orders, rounds)
                ours = statistics.median(rates["ledger"])
                for rival in RIVALS:
                    theirs = statistics.median(rates[rival])
                    ratios = [a / b for a, b in zip(rates["ledger"], rates[rival], strict=True)]
                    print(
                        f"{name:<12}{workload:<16}{rival:<12}{theirs:>8.0f}{ours:>8.0f}"
                        f"{ours / theirs:>7.1f}x   {min(ratios):.1f}x to {max(ratios):.1f}x"
                    )
        finally:
            for worker in workers:
                worker.kill()
        print(f"{name:<12}audit clean, {deadlocks(server)} deadlocks")


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--orders", metavar="CSV", help="a day of orders (default: generated)")
    parser.add_argument("--database", choices=SERVERS, help="only this one (default: both)")
    parser.add_argument("--processes", type=positive, default=8)
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()
    try:
        day = load_orders(options.orders)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    workloads = {
        "one hot item": [Order(str(number), [("HOT", 1)]) for number in range(HOT_ORDERS)],
        "real day" if options.orders else "generated day": [
            Order(f"{number}:{order.reference}", order.lines)
            for number in range(DAYS)
            for order in day
        ],
    }
    print(f"Orders per second: {options.processes} processes, median of {options.rounds} rounds")
    print(f"{'database':<12}{'workload':<16}{'recipe':<20}{'ledger':>8}{'ratio':>8}   by round")
    for name in [options.database] if options.database else SERVERS:
        try:
            run(name, workloads, options.processes, options.rounds)
        except NotInstalled as reason:
            print(f"{name:<12}skipped: {reason}")


if __name__ == "__main__":
    main()
