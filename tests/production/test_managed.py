"""The oddities of managed services, made by a proxy in front of a plain Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis as redis_py
from django.core import checks
from django.core.cache import cache

from django_distlock import distlock
from tests.production.helpers import await_subscriber, hand_over
from tests.support.holders import is_free, pass_through
from tests.support.proxy import Proxy
from tests.support.topologies import Node
from tests.support.waiting import wait_until

pytestmark = pytest.mark.oldest


def test_where_scripts_may_not_publish_waiters_poll(start, settings):
    server = start(Node("--rename-command", "PUBLISH", "PUBLISX"))
    proxy = start(Proxy(server.port))
    proxy.rewrites = {b"$7\r\nPUBLISH\r\n": b"$7\r\nPUBLISX\r\n"}
    assert redis_py.Redis.from_url(proxy.url).publish("channel", "") == 0
    settings.CACHES = server.caches(proxy.url)

    with ThreadPoolExecutor() as threads:
        with distlock("job"):
            waiter = threads.submit(pass_through, "job")
            before = server.calls_of("evalsha")
            wait_until(lambda: server.calls_of("evalsha") > before + 5)
        waiter.result()

    assert b"SUBSCRIBE" not in proxy.sent  # Subscribed, it would ask only twice a second.


@pytest.mark.parametrize("is_ignored", [True, False])
def test_a_server_that_ignores_select(redis, start, settings, is_ignored):
    proxy = start(Proxy(redis.port))
    if is_ignored:
        proxy.rewrites = {b"SELECT\r\n$1\r\n1": b"SELECT\r\n$1\r\n0"}
    locks = redis.caches(proxy.url.replace("/0", "/1"))["default"]
    settings.CACHES, settings.DISTLOCK = (
        redis.caches(proxy.url) | {"locks": locks},
        {"CACHE": "locks"},
    )

    found = checks.run_checks(tags=["distlock"], include_deployment_checks=True)

    distlock("job").acquire().detach()
    cache.clear()
    assert not is_free("job")
    assert [message.id for message in found] == ["distlock.W004"] * is_ignored


def test_no_connection_invites_maintenance_pushes(redis, start, settings, caplog):
    """A server pushes only to a client that has asked for RESP3."""
    proxy = start(Proxy(redis.port))
    settings.CACHES = redis.caches(proxy.url, CONNECTION_POOL_KWARGS={"protocol": 3})
    hand_over()
    await_subscriber(redis)
    assert b"HELLO" not in proxy.sent
    assert b"MAINT" not in proxy.sent
    assert caplog.records == []
