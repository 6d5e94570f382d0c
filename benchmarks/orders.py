"""A day of orders to replay: real ones from a file, or generated ones of a similar shape.

The file is CSV with the columns InvoiceNo, StockCode and Quantity, as in Chen, D. (2015), Online
Retail, UCI Machine Learning Repository, https://doi.org/10.24432/C5BW33.
"""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_COLUMNS = ("InvoiceNo", "StockCode", "Quantity")


@dataclass(frozen=True)
class Order:
    """Its lines are pairs of SKU and quantity, unsorted, and may name a SKU twice."""

    reference: str
    lines: list[tuple[str, int]]


def load_orders(path: str | Path | None = None) -> list[Order]:
    return read_orders(path) if path else generate_orders()


def read_orders(path: str | Path) -> list[Order]:
    """One order per invoice. Negative rows are cancellations that name no sale, so are skipped."""
    invoices: dict[str, list[tuple[str, int]]] = defaultdict(list)
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, restval="")
        if missing := [name for name in _COLUMNS if name not in (rows.fieldnames or ())]:
            raise ValueError(f"{path} has no column {missing[0]}")
        for row in rows:
            try:
                quantity = int(row["Quantity"])
            except ValueError:
                raise ValueError(f"{path}, line {rows.line_num}: bad Quantity") from None
            if quantity > 0:
                invoices[row["InvoiceNo"]].append((row["StockCode"], quantity))
    if not invoices:
        raise ValueError(f"{path} has no sales")
    return [Order(reference, lines) for reference, lines in invoices.items()]


def generate_orders(count: int = 140, *, skus: int = 1500, seed: int = 0) -> list[Order]:
    """Mostly short orders and a few long ones, which share the popular items."""
    rng = random.Random(seed)
    catalogue = [f"SKU-{rank:04}" for rank in range(skus)]
    popularity = [1 / (rank + 30) for rank in range(skus)]

    def lines() -> list[tuple[str, int]]:
        length = min(250, 1 + int(rng.lognormvariate(2.5, 1.1)))
        chosen = rng.choices(catalogue, popularity, k=length)
        return [(sku, rng.choice([1, 1, 2, 3, 4, 6, 12, 24])) for sku in chosen]

    return [Order(f"G{number:05}", lines()) for number in range(count)]


def demand(orders: Iterable[Order]) -> Counter[str]:
    """The units of each SKU that the orders want in all."""
    units: Counter[str] = Counter()
    for order in orders:
        for sku, quantity in order.lines:
            units[sku] += quantity
    return units
