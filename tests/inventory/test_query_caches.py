"""Beside the real query caches, in a project that has the ledger and not the lock."""

import pytest
from django.test import override_settings

from django_distlock.inventory import ledger
from tests.inventory.helpers import only_on, shelves
from tests.support.stale_reads import QUERY_CACHES, StaleReads

pytestmark = [only_on("sqlite"), pytest.mark.oldest]


def deliver_twice(stale):
    with override_settings(INSTALLED_APPS=["django_distlock.inventory"]), stale.in_use():
        seen = []
        for reference in ("first", "second", "second"):
            ledger.restock("MUG", 5, reference=reference)
            seen.append(shelves()["MUG"])
        return seen


@pytest.mark.parametrize("query_cache", QUERY_CACHES)
def test_no_cache_answers_for_the_ledger(database, spawn, shared_redis, query_cache):
    shared_redis.client.flushall()
    stale = StaleReads(query_cache, shared_redis.url.removesuffix("0") + "5")
    assert spawn(deliver_twice, stale).result() == [5, 10, 10]
