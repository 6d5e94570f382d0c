"""What any released version stored opens whole."""

import datetime
import json
from decimal import Decimal

import pytest

from tests.support.released import COMMITS
from tests.support.servers import DATABASE_SERVERS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("released")

NAME = "café {1}: a name"


@pytest.fixture(params=COMMITS)
def old(request, site):
    return site[request.param]


@pytest.mark.parametrize("kind", DATABASE_SERVERS)
def test_the_tables_survive(bare_site, new_database, kind):
    """One database goes through each release, and 0.2 goes on working after the last `migrate`."""
    bare_site.use(new_database(kind))
    first, old, new = (bare_site[name] for name in ("0.1", "0.2", "new"))
    first.migrate()
    first.trade()
    first.add(atomic=True)
    columns = first.columns()
    rows, books = first.rows(columns), first.books()
    assert "django_distlock_fence" in rows
    assert all(rows.values())
    assert set(books["orders"].values()) == {
        *("frozen", "deducted", "unfrozen", "refunded", "expired")
    }

    old.migrate()
    assert (new.rows(columns), old.books()) == (rows, books)
    old.trade_as_in_0_2()
    old.do_once("first")
    tokens, handle = old.on_the_database_store("detach", NAME)
    columns = old.columns()
    old.leave_a_call_waiting()
    rows, books = old.rows(columns), old.books()

    new.migrate()

    assert new.waiting_calls() == [("left", "(7,)", 1)]
    assert new.rows(columns) == rows
    assert new.books() == old.books() == books
    assert new.do_once("second") == "first"
    assert not new.on_the_database_store("is_free", NAME)
    assert new.on_the_database_store("resume", handle) == tokens
    assert not new.step("restock", "Müg ", 100, store="Leeds", reference="delivery-1")
    assert not new.step("deduct", "paid")
    assert not new.step("refund", "part refunded", mugs=1, reference="return-1")
    assert not new.step("count", {"CAP": 5}, store="York", reference="stocktake")
    assert new.step("deduct", "frozen")
    assert new.step("refund", "part refunded")

    for name, (one, other) in {"a": (old, new), "b": (new, old)}.items():
        assert one.step("restock", "Müg ", 1, store="Leeds", reference=name)
        assert one.step("freeze", name, mugs=2)
        assert not other.step("freeze", name, mugs=2)
        assert other.step("deduct", name)
        assert one.step("refund", name, mugs=1, reference="return-2")
        one.add(atomic=True)
    assert new.books() == old.books()
    assert new.books()["drift"] == 0
    assert new.books()["stock"][0] == ("Müg ", "Leeds", None, 99, 93, 0, 6)
    assert new.total() == 3

    before_the_sale = datetime.datetime.now(datetime.UTC)
    assert old.step("freeze", "since", mugs=3)
    assert old.step("deduct", "since")
    late = {"store": "Leeds", "reference": "late"}
    assert new.step("count", {"Müg ": 90}, at=before_the_sale, **late)
    assert not old.step("count", {"Müg ": 90}, **late)
    assert old.books()["stock"][0] == ("Müg ", "Leeds", None, 96, 87, 0, 9)


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"limit": 2}], ids=str)
def test_a_lease_stands_and_its_handle_is_resumed(site, old, options):
    new = site["new"]
    tokens, handle = old.detach(NAME, "second", max_hold=900, **options)
    assert new.holders() == old.holders()
    assert not new.is_free(NAME)
    assert new.resume(json.loads(json.dumps(handle))) == tokens
    assert new.holders() == []
    assert new.enter(NAME) > tokens[NAME]
    new.leave()


def test_a_queued_call_stands_for_its_twins_and_runs(site, old, key):
    new = site["new"]
    details = {"é": (1, 2.5, None), "on": datetime.date(2030, 1, 2), "sum": Decimal("1.10")}
    task_id = old.send("merging", key, details, queue=key)
    assert new.send("merging", key, details) == task_id
    with site.serving("new", key):
        assert new.outcome(task_id) == "new"
    wait_until(lambda: new.holders() == [])
    assert site.journal(key) == ["start new", "end new"]


def test_a_stored_refusal_is_still_a_duplicate_task(site, old):
    assert site["new"].read_a_refusal(*old.store_a_refusal()) == ["twin", "twin"]
