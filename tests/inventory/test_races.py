"""Real processes race on each database. A deadlock fails a test even if a retry would hide it."""

import random
from collections import Counter
from contextlib import nullcontext
from itertools import product

import pytest
from django.db import connection, transaction

from django_distlock.inventory import InventoryError, _transactions, ledger
from django_distlock.inventory.models import Inventory, InventoryOperation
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

ROUNDS = range(5)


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
            ("deduct", number),
            ("refund", number, {item: 1}, Options(reference="r")),
        ):
            assert Counter(track.race(*[step] * 4)) == once
        assert counters(item) == (2, 0, 2)


def test_deliveries_of_a_new_item_add_up(track):
    for number in ROUNDS:
        track.race(*[("restock", number, 1)] * 4)
        assert Inventory.objects.get(sku=number).available == 4


def test_payment_races_cancellation_and_expiry(track):
    for number in ROUNDS:
        item = stocked(number, 2)
        steps = [("deduct", number), ("unfreeze", number), ("expire",)]
        results = track.race(*steps)
        assert (results, counters(item)) in [
            (["changed", "OrderPaid", "repeat"], (0, 0, 2)),
            (["OrderCancelled", "changed", "repeat"], (2, 0, 0)),
            (["OrderExpired", "repeat", "changed"], (2, 0, 0)),
        ]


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


def test_expiry_and_cancellation_release_once(track):
    for number in ROUNDS:
        item = stocked(number, 2)
        results = track.race(*[("expire",), ("unfreeze", number)] * 2)
        assert Counter(results) == {"changed": 1, "repeat": 3}
        assert counters(item) == (2, 0, 0)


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
        ]
        return [("freeze", name, lines, Options(expires_in=0)), *rng.choice(endings)]

    track.start(*([step for n in range(15) for step in life(f"{who}{n}")] for who in "abcd"))
    while not all(child.has_news() for child in track.racers):
        assert ledger.audit() == []
    assert "InventoryError" not in track.finish()
    ledger.expire()
    assert {counters(item) for item in items} == {(6, 0, 0)}
    assert InventoryOperation.objects.filter(kind="expire").exists()
