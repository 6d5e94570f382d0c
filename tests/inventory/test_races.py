"""Real processes race on each database. A deadlock fails a test even if a retry would hide it."""

import random
from collections import Counter
from contextlib import nullcontext
from itertools import combinations_with_replacement, product

import pytest
from django.db import connection, transaction

from django_distlock.inventory import InventoryError, _transactions, ledger
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation
from tests.inventory.helpers import counters
from tests.support.processes import Child, hear, tell

pytestmark = [
    pytest.mark.usefixtures("new_tables"),
    pytest.mark.parametrize(
        ("database", "track"),
        [("sqlite", "autocommit"), *product(["postgresql", "mariadb"], ["autocommit", "atomic"])],
        indirect=True,
    ),
]

ROUNDS = range(3)


class Options(dict):
    """Keyword arguments, at the end of a step."""


def outcome(name, *args):
    *args, options = args if args and isinstance(args[-1], Options) else (*args, {})
    try:
        result = getattr(ledger, name)(*args, **options)
    except InventoryError as refusal:
        return type(refusal).__name__
    changed = result if name == "expire" else result.changed
    return "changed" if changed else "repeat"


def racer():
    _transactions._ATTEMPTS = 1
    connection.ensure_connection()
    tell("ready")
    while True:
        script, in_transaction = hear()
        outcomes = []
        for step in script:
            with transaction.atomic() if in_transaction else nullcontext():
                outcomes.append(outcome(*step))
        tell(outcomes)


class Track:
    """Processes that are kept between races, so that they start together."""

    def __init__(self):
        self.racers = [Child(racer) for _ in range(4)]
        self.running = []
        self.in_transaction = False
        for child in self.racers:
            child.hear()

    def start(self, *scripts):
        self.running = self.racers[: len(scripts)]
        for child, script in zip(self.running, scripts, strict=True):
            child.tell((script, self.in_transaction))

    def finish(self):
        results = [result for child in self.running for result in child.hear()]
        self.running = []
        return results

    def race(self, *steps):
        self.start(*([step] for step in steps))
        return self.finish()

    def close(self):
        for child in self.racers:
            child.kill()


@pytest.fixture(scope="module")
def idle_tracks():
    tracks = {}
    yield tracks
    for track in tracks.values():
        track.close()


@pytest.fixture
def track(request, database, idle_tracks):
    track = idle_tracks.pop(database, None) or Track()
    track.in_transaction = request.param == "atomic"
    yield track
    if track.running:
        track.close()
    else:
        idle_tracks[database] = track
    assert ledger.audit() == []


def stocked(sku, quantity, *steps):
    """An item, all of which the order of the same name has frozen before these steps."""
    item = ledger.restock(sku, quantity)
    ledger.freeze(sku, {item: quantity}, expires_in=0)
    for step in steps:
        step(sku)
    return item


def test_one_buyer_gets_the_last_item(track):
    for number in ROUNDS:
        item = ledger.restock(number, 1)
        results = track.race(*(("freeze", f"{number}{buyer}", {item: 1}) for buyer in "abcd"))
        assert Counter(results) == {"changed": 1, "OutOfStock": 3}
        assert counters(item) == (0, 1, 0)


def test_the_last_item_on_two_lines_goes_to_nobody(track):
    item = ledger.restock("LAST", 1)
    steps = [("freeze", buyer, [(item, 1), (item, 1)]) for buyer in "abc"]
    assert track.race(*steps, ("freeze", "d", {item: 1})) == ["OutOfStock"] * 3 + ["changed"]


def test_baskets_in_conflicting_order_all_finish(track):
    items = [ledger.restock(number, 1000) for number in range(12)]
    rng = random.Random(0)

    def life(name):
        lines = [(item, rng.randint(1, 3)) for item in rng.sample(items, 8)]
        return [("freeze", name, lines), ("deduct", name), ("refund", name)]

    track.start(*([step for n in ROUNDS for step in life(f"{who}{n}")] for who in "abcd"))
    assert set(track.finish()) == {"changed"}
    assert {counters(item) for item in items} == {(1000, 0, 0)}


def test_a_step_sent_four_times_counts_once(track):
    """For example, the return page and the webhook both report the payment."""
    for number in ROUNDS:
        once = {"changed": 1, "repeat": 3}
        assert Counter(track.race(*[("restock", number, 5, Options(reference="r"))] * 4)) == once
        item = Inventory.objects.get(sku=number)
        for step in (
            ("restock", number, -1, Options(reference="broken")),
            ("freeze", number, {item: 3}),
            ("amend", number, {item: 4}, Options(reference="r")),
            ("deduct", number, {item: 1}, Options(reference="r")),
            ("deduct", number),
            ("refund", number, {item: 2}, Options(reference="r")),
            ("transfer", number, 2, Options(source="", target="York", reference="r")),
            ("count", {number: 2, f"new {number}": 1}, Options(reference="r")),
        ):
            assert Counter(track.race(*[step] * 4)) == once
        assert counters(item) == (2, 0, 2)


def test_deliveries_of_a_new_item_add_up(track):
    for number in ROUNDS:
        track.race(*[("restock", number, 1)] * 4)
        assert Inventory.objects.get(sku=number).available == 4


def test_payment_and_replayed_freezes_come_too_late(track):
    cancelled, expired = stocked("a", 1, ledger.unfreeze), stocked("b", 1)
    ledger.expire()
    steps = ("deduct", "a"), ("freeze", "a", {cancelled: 1}), ("deduct", "b")
    results = track.race(*steps, ("freeze", "b", {expired: 1}))
    assert results == ["OrderCancelled"] * 2 + ["OrderExpired"] * 2
    assert counters(cancelled) == counters(expired) == (1, 0, 0)


def test_a_cancellation_that_races_its_freeze_leaves_nothing_held(track, mug):
    for number in ROUNDS:
        frozen, unfrozen = track.race(("freeze", number, {mug: 1}), ("unfreeze", number))
        assert (frozen, unfrozen) in [("changed", "changed"), ("OrderCancelled", "changed")]
    assert counters(mug) == (10, 0, 0)


def test_refunds_never_return_more_than_was_deducted(track):
    for number in ROUNDS:
        item = stocked(number, 3, ledger.deduct)
        ledger.restock(number, 10)
        ledger.freeze(f"other {number}", {item: 10})
        ledger.deduct(f"other {number}")
        parts = [("refund", number, {item: 2}, Options(reference=name)) for name in "ab"]
        assert track.race(*parts, ("refund", number))[-1] == "changed"
        assert counters(item) == (3, 0, 10)


def test_an_overdue_hold_turns_no_buyer_away(track):
    for number in ROUNDS:
        extra, item = ledger.restock(f"extra {number}", 1), ledger.restock(number, 3)
        ledger.freeze(number, {extra: 1, item: 2}, expires_in=0)
        buyers = [("freeze", f"{number}{buyer}", {item: 1}) for buyer in "abc"]
        assert track.race(*buyers, ("expire",))[:3] == ["changed"] * 3
        assert (counters(extra), counters(item)) == ((1, 0, 0), (0, 3, 0))


def test_audit_is_clean_throughout_a_scramble_for_scarce_stock(track):
    items = [ledger.restock(number, 6) for number in range(5)]
    rng = random.Random(1)

    def life(name):
        lines = [(item, rng.randint(1, 3)) for item in rng.sample(items, 3)]
        endings = [
            [],
            [],
            [("unfreeze", name)],
            [("deduct", name), ("refund", name)],
            [("expire",)],
            [("amend", name, [*lines[1:], (rng.choice(items), 2)], Options(reference="r"))],
            [("deduct", name, lines[:1], Options(reference="r")), ("refund", name)],
            [("extend", name, Options(expires_in=0))],
        ]
        return [("freeze", name, lines, Options(expires_in=0)), *rng.choice(endings)]

    track.start(*([step for n in range(15) for step in life(f"{who}{n}")] for who in "abcd"))
    while not all(child.has_news() for child in track.racers):
        assert ledger.audit() == []
    assert "InventoryError" not in track.finish()
    ledger.expire()
    assert {counters(item) for item in items} == {(6, 0, 0)}
    assert InventoryOperation.objects.filter(kind="expire").exists()


def test_opposite_transfers_all_finish(track):
    stores = [ledger.restock("MUG", 100, store=store) for store in ("Leeds", "York")]

    def vans(name, source, target):
        options = (Options(source=source, target=target, reference=f"{name}{n}") for n in range(10))
        return [("transfer", "MUG", 1, each) for each in options]

    routes = [("Leeds", "York"), ("York", "Leeds")] * 2
    track.start(*(vans(name, *route) for name, route in zip("abcd", routes, strict=True)))
    assert set(track.finish()) == {"changed"}
    assert {counters(item) for item in stores} == {(100, 0, 0)}


def test_counts_that_create_the_same_items_all_finish(track):
    rng = random.Random(2)
    for number in ROUNDS:
        skus = [f"{number} {each}" for each in range(12)]
        counts = [dict.fromkeys(rng.sample(skus, 12), 3) for _ in range(4)]
        steps = [("count", each, Options(reference=n)) for n, each in enumerate(counts)]
        assert track.race(*steps) == ["changed"] * 4
    assert list(Inventory.objects.values_list("available", flat=True)) == [3] * 12 * len(ROUNDS)


def test_overdue_orders_that_want_each_others_stock(track):
    for number in ROUNDS:
        first, second = stocked(f"a{number}", 1), stocked(f"b{number}", 1)
        both = {first: 1, second: 1}
        steps = [("amend", item.sku, both, Options(reference="r")) for item in both]
        assert sorted(track.race(*steps)) == ["OrderExpired", "changed"]
        assert counters(first) == counters(second) == (0, 1, 0)


def contenders(name, here, there):
    """One of each step, on an overdue order that holds 3 of 5 in each store and has paid for 1."""
    once = Options(reference="race")
    return {
        "amend": ("amend", name, {here: 5, there: 1}, once),
        # Not a time from now: whether two racers get the same one is up to the clock.
        "extend": ("extend", name, Options(expires_in=None)),
        "freeze again": ("freeze", name, {here: 3, there: 3}, Options(expires_in=900)),
        "deduct in part": ("deduct", name, {here: 2, there: 1}, once),
        "scrap": ("refund", name, {here: 1}, Options(once, restock=False)),
        "transfer": ("transfer", name, 3, Options(once, source="", target="York")),
        "count": ("count", {name: 1}, once),
        "write off": ("restock", name, -3, once),
        "restock": ("restock", name, 1),
        "rival": ("freeze", f"{name} rival", {there: 3, here: 3}),
        "deduct": ("deduct", name),
        "unfreeze": ("unfreeze", name),
        "refund": ("refund", name),
        "expire": ("expire",),
    }


def under_way(name):
    here, there = (ledger.restock(name, 5, store=store) for store in ("", "York"))
    ledger.freeze(name, {here: 3, there: 3}, expires_in=0)
    ledger.deduct(name, {here: 1}, reference="first")
    return contenders(name, here, there)


def ending(name):
    """How the order and its stock stand. Then its hold is freed, to be out of later races."""
    order = Reservation.objects.get(reference=name)
    stock = Inventory.objects.filter(sku=name).order_by("store")
    result = order.state, order.is_overdue, list(stock.values_list("available", "frozen", "used"))
    if order.is_overdue:
        ledger.unfreeze(name)
    return result


@pytest.fixture(scope="module")
def in_turn():
    """By pair of steps: their outcomes and ending when either goes first."""
    return {}


def test_any_two_steps_end_as_if_one_went_first(track, in_turn):
    names = list(contenders("", None, None))
    for pair in combinations_with_replacement(names, 2):
        if names.index(pair[0]) >= names.index("restock"):
            break  # The tests above and tests/race have the rest.
        if pair not in in_turn:
            in_turn[pair] = []
            for way in (1, -1):
                steps = under_way(name := f"{pair} {way}")
                outcomes = [outcome(*steps[each]) for each in pair[::way]][::way]
                in_turn[pair].append((outcomes, ending(name)))
        steps = under_way(name := str(pair))
        result = track.race(*(steps[each] for each in pair)), ending(name)
        if pair[1] == "expire" and result[0][1] == "repeat":
            continue  # It skips an order that is locked.
        assert result in in_turn[pair], pair
