"""How loading a sheet grows with its rows, and an export's memory with the log.

python -m benchmarks.sheets [--database NAME] [--rounds N]
"""

import argparse
import io
import os
import tempfile
import time
from pathlib import Path

import openpyxl
from django.core.management import call_command
from django.db import connection

from benchmarks.harness import print_table
from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory, InventoryOperation
from tests.support.databases import create_tables, use_database
from tests.support.processes import Child, tell
from tests.support.servers import DATABASE_SERVERS, NotInstalled

ROWS = (10_000, 100_000)
ENTRIES = (10_000, 1_000_000)


def write_sheet(path, size, shift=0):
    rows = [("sku", "store", "quantity")]
    rows += [(f"{n // 5:07}", f"Store {n % 5}", (n * 7 + shift) % 500) for n in range(size)]
    if path.suffix == ".csv":
        path.write_text("".join(f"{sku},{store},{units}\n" for sku, store, units in rows))
    else:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(path)
    return path


def start_afresh():
    """New tables, since deleted rows would slow down whichever size came next."""
    for target in (["zero"], []):
        call_command("migrate", "distlock_inventory", *target, verbosity=0)


def seconds_to_load(path, reference):
    started = time.perf_counter()
    call_command("inventory", "load", path, reference=reference, stdout=io.StringIO())
    return time.perf_counter() - started


def loading(sheets, rounds):
    """The best time of each size: for new items from CSV, then for their recount from xlsx."""
    times = {(kind, size): [] for kind in ("csv", "xlsx") for size in ROWS}
    for kind in ("csv", "xlsx"):  # A first load also imports and compiles, which would flatter.
        seconds_to_load(sheets[kind, ROWS[0]], kind)
    for _ in range(rounds):
        for size in ROWS:
            start_afresh()
            for kind in ("csv", "xlsx"):
                times[kind, size].append(seconds_to_load(sheets[kind, size], kind))
            assert Inventory.objects.count() == size
    assert not ledger.audit()
    for kind, label in (("csv", "new items, CSV"), ("xlsx", "a recount, xlsx")):
        small, large = (min(times[kind, size]) for size in ROWS)
        yield label, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}x"


def exporter():
    """A new process for each export, whose peak includes the driver's memory."""
    with open(os.devnull, "w") as nowhere:
        call_command("inventory", "export", "log", stdout=nowhere)
    status = Path("/proc/self/status").read_text()
    tell(int(status.split("VmHWM:")[1].split()[0]) / 1024)


def exporting():
    start_afresh()
    ledger.count(dict.fromkeys(range(ENTRIES[0]), 1), reference="opening")
    log, peaks = InventoryOperation._meta.db_table, []
    columns = "inventory_id, kind, quantity, reference, created_at"
    for size in ENTRIES:
        while (missing := size - InventoryOperation.objects.count()) > 0:
            with connection.cursor() as cursor:
                cursor.execute(
                    f"INSERT INTO {log} ({columns}) SELECT {columns} FROM {log} LIMIT {missing}"
                )
        child, started = Child(exporter), time.perf_counter()
        try:
            peaks.append(child.hear(timeout=900))
        finally:
            child.kill()
    seconds = time.perf_counter() - started
    return *(f"{peak:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}x", f"{seconds:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--database", choices=DATABASE_SERVERS, help="only this one (default: all)")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=1)
    options = parser.parse_args()
    loads, exports = [], []
    with tempfile.TemporaryDirectory() as folder:
        sheets = {
            (kind, size): write_sheet(Path(folder, f"{size}.{kind}"), size, shift)
            for shift, kind in enumerate(("csv", "xlsx"))
            for size in ROWS
        }
        for name in [options.database] if options.database else DATABASE_SERVERS:
            try:
                with DATABASE_SERVERS[name]() as server, use_database(server.settings):
                    create_tables()
                    loads += [(f"{name}: {a}", *b) for a, *b in loading(sheets, options.rounds)]
                    exports.append((name, *exporting()))
            except NotInstalled as reason:
                print(f"{name} skipped: {reason}")
    print_table("Seconds to load a count", ["rows", *(f"{n:,}" for n in ROWS), "ratio"], loads)
    headings = ["entries", *(f"{n:,}" for n in ENTRIES), "ratio", "seconds"]
    print_table("Peak MB of a process that exports the log", headings, exports)


if __name__ == "__main__":
    main()
