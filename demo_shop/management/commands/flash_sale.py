import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx
from django.core.management import BaseCommand, CommandError, CommandParser
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Column, Table

from demo_shop import state
from demo_shop.client import Shopper
from demo_shop.forms import MAX_QUANTITY
from demo_shop.management.arguments import whole_number

AT_ONCE = 32
UNPROTECTED = "no-lock"
TITLES = {
    UNPROTECTED: "Read then write, no lock",
    "distlock": "Same code under distlock",
    "ledger": "Inventory ledger",
}


@dataclass(frozen=True)
class Result:
    checkout: str
    sold: int
    answers: Counter[str]
    rate: float
    p99: float


class Command(BaseCommand):
    help = "Race buyers for scarce stock through three checkouts of the running demo, over HTTP."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        amount = whole_number(1, MAX_QUANTITY)
        parser.add_argument("--buyers", type=amount, default=200, help="default 200")
        parser.add_argument("--stock", type=amount, default=50, help="default 50")
        parser.add_argument("--port", type=whole_number(1, 65535), help="default: the demo's")

    def handle(self, *args: Any, buyers: int, stock: int, port: int | None, **options: Any) -> None:
        url = f"http://127.0.0.1:{port}" if port else state.running().get("DEMO_URL")
        if not url:
            raise CommandError("The demo is not running. Start it with `make demo`.")
        console = Console(file=options.get("stdout"), no_color=options["no_color"], highlight=False)
        console.print(f"{buyers} buyers, {min(buyers, AT_ONCE)} at a time, want {stock} items.\n")
        columns = "{task.description}", BarColumn(), MofNCompleteColumn()
        try:
            with Shopper(url) as shopper, Progress(*columns, console=console) as progress:
                results = [_race(shopper, each, buyers, stock, progress) for each in TITLES]
        except httpx.HTTPError as error:
            raise CommandError(f"The demo does not answer at {url}: {error}") from None
        console.print(_table(results, stock))
        if problems := [each for result in results if (each := _problem(result, buyers, stock))]:
            raise CommandError(" ".join(problems))


def _race(shopper: Shopper, checkout: str, buyers: int, stock: int, progress: Progress) -> Result:
    sale = shopper.post("/flash-sales/", data={"stock": stock}).raise_for_status().json()
    path = f"/flash-sales/{sale['id']}/"
    bar = progress.add_task(TITLES[checkout], total=buyers)

    def buy(buyer: int) -> tuple[str, float]:
        sent = time.perf_counter()
        try:
            bought = shopper.post(f"{path}{checkout}/").raise_for_status().json()["bought"]
            answer = "bought" if bought else "refused"
        except httpx.HTTPError:
            answer = "failed"
        progress.advance(bar)
        return answer, time.perf_counter() - sent

    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        answers, times = zip(*pool.map(buy, range(buyers)), strict=True)
    rate = buyers / (time.perf_counter() - started)
    p99 = sorted(times)[math.ceil(0.99 * buyers) - 1]
    sold = shopper.get(path).raise_for_status().json()["sold"]
    return Result(checkout, sold, Counter(answers), rate, p99)


def _table(results: list[Result], stock: int) -> Table:
    numbers = ("Sold", "Oversold", "Refused", "Rate", "p99")
    table = Table("Checkout", *(Column(each, justify="right") for each in numbers), box=box.SIMPLE)
    for result in results:
        oversold = max(0, result.sold - stock)
        table.add_row(
            TITLES[result.checkout],
            str(result.sold),
            f"[bold {'red' if oversold else 'green'}]{oversold}",
            str(result.answers["refused"]),
            f"{result.rate:.0f}/s",
            f"{result.p99 * 1000:.0f} ms",
        )
    return table


def _problem(result: Result, buyers: int, stock: int) -> str | None:
    title, bought = TITLES[result.checkout], result.answers["bought"]
    if result.checkout != UNPROTECTED and result.sold > stock:
        return f"{title}: oversold by {result.sold - stock}."
    if failed := result.answers["failed"]:
        return f"{title}: {failed} of the requests failed; see the demo's terminal."
    if bought != result.sold:
        return f"{title}: {bought} buyers were told yes, but {result.sold} purchases are stored."
    if result.sold < min(buyers, stock):
        return f"{title}: buyers were refused with {stock - result.sold} items left."
    return None
