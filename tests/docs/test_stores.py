"""The pages on choosing a store, and on testing."""

import unittest
from unittest.mock import Mock

import pytest

from django_distlock import LockLost, distlock, held_locks
from tests.docs.examples import examples_in, run_examples
from tests.project.models import Account
from tests.support.databases import use_database
from tests.support.holders import is_free
from tests.support.processes import hear, tell

on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@on_postgresql
def test_stores(database, settings):
    set_up, use, own_alias = examples_in("stores.md")
    seen = []
    names = {"INSTALLED_APPS": [], "DATABASES": {"default": database.settings}}
    exec(set_up, names)
    settings.DISTLOCK = names["DISTLOCK"]
    exec(use, {"build_report": lambda: seen.extend(held.name for held in held_locks())})
    assert seen == ["report"]

    exec(own_alias, names)
    locks = names["DATABASES"][names["DISTLOCK"]["DATABASE"]] | {"HOST": "127.0.0.1"}
    with distlock("report"), use_database(locks, "other"):
        settings.DISTLOCK = {"DATABASE": "other"}
        assert not is_free("report")


def add_when_told(pk):
    with distlock(account := Account(pk=pk), atomic=True, refresh=True):
        tell()
        hear()
        account.balance += 1
        account.save()


@on_postgresql
def test_fenced_holders_on_different_stores_lose_no_update(database, redis, settings, spawn):
    account = Account.objects.create()
    on_redis = spawn(add_when_told, account.pk)
    on_redis.hear()
    settings.DISTLOCK = {"DATABASE": "default"}
    on_database = spawn(add_when_told, account.pk)
    on_database.hear()
    on_redis.tell()
    with pytest.raises(LockLost):
        on_redis.result()
    on_database.tell()
    on_database.result()
    assert Account.objects.get().balance == 1


@pytest.fixture
def page():
    return run_examples("testing.md", Account=Account, bank=Mock())


def test_testing_with_unittest(db, page):
    result = unittest.TestResult()
    for test in unittest.defaultTestLoader.loadTestsFromTestCase(page["DepositTests"]):
        test(result)
    assert (result.testsRun, result.errors, result.failures) == (3, [], [])


def test_testing_with_pytest(db, locks, page):
    page["test_a_busy_account_is_refused"](db, locks)


def test_freeing_all_locks(redis, settings, page):
    settings.DISTLOCK = {"SCOPE": lambda: "acme"}
    with distlock("digest", cooldown=60):
        pass
    page["free_all_locks"]()
    assert held_locks() == []
