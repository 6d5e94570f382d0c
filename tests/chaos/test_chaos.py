import pytest

from tests.chaos import checker, faults
from tests.chaos.databases import InMariaDB, InPostgreSQL
from tests.chaos.run import run
from tests.chaos.topologies import OneRedis, OneSentinel
from tests.support.servers import PostgresReplica, RedisServer
from tests.support.stale_reads import StaleReads

on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@on_postgresql
@pytest.mark.parametrize(
    ("kind", "query_cache"), [(OneSentinel, "cachalot"), (InPostgreSQL, "cacheops")]
)
def test_distlock_survives_every_fault(database, start, kind, query_cache):
    topology, replica = start(kind(database)), start(PostgresReplica(database, delay=1))
    stale = StaleReads(query_cache, start(RedisServer()).url, replica.settings)
    report = run(topology, lock="distlock", seed=1, crews=2, stale=stale)
    assert report.violations == [], str(report)
    assert report.faults.total() == len(topology.faults()) + len(faults.WORKER_FAULTS)
    assert report.outcomes["lost"] >= 1  # A holder that was overtaken.
    assert report.unknown_but_stored >= 1


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_locks_in_mariadb_survive_its_faults(database, start):
    topology = start(InMariaDB(database))
    report = run(topology, lock="distlock", seed=1, only=topology.faults())
    assert report.violations == [], str(report)
    assert report.faults.total() == len(topology.faults())


@on_postgresql
def test_cache_lock_loses_an_update(database, start):
    aimed = [faults.stop_holder_after_read]
    report = run(start(OneRedis(database)), lock="cache", seed=1, only=aimed)
    assert report.violations
    assert all("but its transfers make" in violation for violation in report.violations)


@pytest.mark.parametrize(
    ("outcome", "allowed"),
    [
        ("committed", [1]),
        ("unknown", [0, 1]),
        ("busy", [0]),
        ("unavailable", [0]),
        ("lost", [0]),
        ("lost, not rolled back", []),
    ],
)
def test_how_often_an_attempt_may_be_stored(outcome, allowed):
    attempts = {"a": {"source": 1, "target": 2, "amount": 5, "outcome": outcome}}
    passing = [
        n for n in range(3) if not list(checker.check_transfers(attempts, [("a", 1, 2, 5)] * n))
    ]
    assert passing == allowed


@pytest.mark.parametrize("stored", [("b", 1, 2, 5), ("a", 1, 2, 6)])
def test_a_transfer_that_nobody_attempted_is_a_violation(stored):
    attempts = {"a": {"source": 1, "target": 2, "amount": 5, "outcome": "unknown"}}
    (violation,) = checker.check_transfers(attempts, [stored])
    assert "nobody attempted" in violation


def test_balances_must_match_even_when_their_sum_is_right():
    transfers = [("a", 1, 2, 5), ("b", 1, 2, 3)]
    assert list(checker.check_balances({1: -8, 2: 8}, transfers)) == []
    assert len(list(checker.check_balances({1: -5, 2: 5}, transfers))) == 2


def test_an_unfinished_report_leaves_the_outcome_unknown(tmp_path):
    journal = tmp_path / "journal"
    journal.write_text('{"id": "a", "amount": 5}\n{"id": "a", "outcome": "comm')
    assert checker.read_journals([journal]) == {"a": {"amount": 5, "outcome": "unknown"}}


def test_stalls_are_reported_also_at_the_end():
    attempts = {
        "a": {"outcome": "committed", "ended": 101},
        "b": {"outcome": "busy", "ended": 110},
        "c": {"outcome": "committed", "ended": 121},
    }
    assert list(checker.check_progress(checker.pauses(attempts, 100, 150))) == [
        "stall: nothing was committed for 20.0 s, from second 1",
        "stall: nothing was committed for 29.0 s, from second 21",
    ]
