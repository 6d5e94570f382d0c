"""`clear()` on a cache that shares the locks' Redis database spares the locks."""

import asyncio

import pytest
from django.core.cache import caches

from django_distlock import distlock
from tests.support.holders import is_free
from tests.support.servers import RedisServer

pytestmark = pytest.mark.oldest

DJANGO_REDIS = "django_redis.cache.RedisCache"
BACKENDS = {
    "django-redis": {"BACKEND": DJANGO_REDIS},
    "django": {"BACKEND": "django.core.cache.backends.redis.RedisCache"},
    "valkey": {"BACKEND": "django_valkey.cache.ValkeyCache"},
    "shards": {
        "BACKEND": DJANGO_REDIS,
        "OPTIONS": {"CLIENT_CLASS": "django_redis.client.ShardClient"},
    },
    "our prefix": {"BACKEND": DJANGO_REDIS, "KEY_PREFIX": "distlock"},
}


def flushes(server):
    return server.client.info("commandstats").get("cmdstat_flushdb", {}).get("calls", 0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("host", ["127.0.0.1", "127.1"], ids=["same address", "another address"])
def test_only_the_caches_keys_go(redis, settings, backend, host):
    location = redis.url.replace("127.0.0.1", host)
    settings.CACHES |= {"pages": BACKENDS[backend] | {"LOCATION": location}}
    with distlock("job"):
        for alias in ("default", "pages"):
            caches[alias].set_many(dict.fromkeys(map(str, range(1500)), 1))
            caches[alias].clear()
            assert (caches[alias].get("7"), is_free("job")) == (None, False)
    assert len(redis.client.keys()) == 1  # The bucket's last token.


def test_async_clears_do_the_same(redis, settings):
    backend = "django_valkey.async_cache.cache.AsyncValkeyCache"
    location = f"{redis.url}?client_name=async"  # It would share a synchronous pool by its URL.
    settings.CACHES |= {"pages": {"BACKEND": backend, "LOCATION": location}}

    async def clear():
        for cache in (caches["default"], caches["pages"]):
            await cache.aset("key", 1)
            await cache.aclear()
            assert await cache.aget("key") is None

    with distlock("job"):
        asyncio.run(clear())
        assert not is_free("job")


def test_other_caches_are_flushed_as_ever(start, settings):
    server = start(RedisServer())
    server.client.acl_setuser(
        "pages", enabled=True, nopass=True, categories=["+@all"], keys=[":1:*"]
    )
    plain = server.url.removesuffix("0") + "1"
    settings.CACHES = server.caches() | {
        "plain": {"BACKEND": DJANGO_REDIS, "LOCATION": plain},
        "confined": {"BACKEND": DJANGO_REDIS, "LOCATION": plain.replace("//", "//pages:x@")},
    }
    with distlock("job"):
        caches["plain"].clear()
        caches["confined"].clear()
    assert flushes(server) == 2


def test_an_outage_is_still_ignored_if_the_cache_says_so(settings):
    settings.CACHES = {
        "default": settings.CACHES["default"] | {"OPTIONS": {"IGNORE_EXCEPTIONS": True}}
    }
    assert caches["default"].clear() is None
