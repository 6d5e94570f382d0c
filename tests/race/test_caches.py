"""Django's caches, whose calls are steps, and query caches, which stand aside."""

import pytest
from django.core.cache import cache

from django_distlock import distlock
from django_distlock.testing import race
from tests.project.models import Account
from tests.race.helpers import balances, deposit, every_deposit_counts, only_on, steps, story
from tests.support.stale_reads import QUERY_CACHES, StaleReads

pytestmark = [pytest.mark.oldest, only_on("sqlite")]

BACKENDS = [
    "django.core.cache.backends.locmem.LocMemCache",
    "django.core.cache.backends.redis.RedisCache",
    "django_redis.cache.RedisCache",
]


@pytest.fixture(autouse=True)
def _account(database):
    Account.objects.create(pk=1)


@pytest.fixture(params=BACKENDS)
def _cache(request, redis, settings):
    settings.CACHES = {"default": {"BACKEND": request.param, "LOCATION": redis.url}}
    cache.clear()


@pytest.mark.usefixtures("_cache")
def test_a_lost_update_in_a_cache_is_found():
    def count():
        cache.set(key="hits", value=cache.get("hits") + 1)

    def locked():
        with distlock("hits"):
            count()

    cache.set("hits", 5)
    rule = {"check": lambda results: cache.get("hits") == 7}
    assert "2. B  cache.get hits  [" in story(count, count, **rule)
    race(locked, locked, **rule)
    race(*[lambda: cache.incr("hits")] * 2, **rule)
    assert cache.get("hits") == 5


@pytest.mark.usefixtures("_cache")
def test_a_reader_that_caches_what_a_writer_has_just_changed_is_found():
    def write():
        deposit()
        cache.delete_many(["balances"])

    def read():
        return cache.get_or_set("balances", balances)

    told = story(read, write, check=lambda results: read() == [10])
    assert steps(told).startswith("A:cache A:SELECT B:SELECT B:UPDATE B:cache A:cache")
    assert "balances" not in cache


def beside_a_query_cache(stale):
    def locked():
        with distlock("account"):
            deposit()

    with stale.in_use():
        assert balances() == [0]
        told = story(deposit, deposit, check=every_deposit_counts)
        race(locked, locked, check=every_deposit_counts, switches=1)
        return told.partition("\n")[0], balances()


@pytest.mark.slow
@pytest.mark.parametrize("name", QUERY_CACHES)
def test_a_query_cache_keeps_nothing_of_an_order(name, spawn, redis):
    child = spawn(beside_a_query_cache, StaleReads(name, redis.url.removesuffix("0") + "5"))
    failure, afterwards = child.result(timeout=120)
    assert "10 is stored, and not 20" in failure
    assert afterwards == [0]
