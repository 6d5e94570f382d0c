"""The alias's ways to reach Redis, and its client options."""

import pytest

from django_distlock import LockUnavailable, distlock
from tests.production.helpers import await_subscriber, certificates, use_every_feature
from tests.support.holders import is_free, leftovers
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, free_port

pytestmark = [pytest.mark.oldest, pytest.mark.slow]


@pytest.fixture
def tls(start, tmp_path):
    """A server that also demands a client certificate, with its URL and the client's options."""
    server_options, client_options = certificates(tmp_path)
    port = free_port()
    server = start(RedisServer("--tls-port", port, *server_options))
    return server, f"rediss://127.0.0.1:{port}/0", client_options


def test_tls(tls, settings):
    server, url, options = tls
    settings.CACHES = server.caches(url, CONNECTION_POOL_KWARGS=options)
    use_every_feature()
    await_subscriber(server)


def test_an_untrusted_certificate_is_refused(tls, settings):
    server, url, options = tls
    del options["ssl_ca_certs"]
    settings.CACHES = server.caches(url, CONNECTION_POOL_KWARGS=options)
    with pytest.raises(LockUnavailable, match="certificate verify failed"):
        is_free("job")


def test_a_unix_socket_and_a_database_number(start, settings):
    server = start(RedisServer("--unixsocket", "socket"))
    settings.CACHES = server.caches(f"unix://{server.folder}/socket?db=2")
    use_every_feature()
    await_subscriber(server)
    assert list(server.client.info("keyspace")) == ["db2"]


@pytest.mark.parametrize(
    "options",
    [
        {"CONNECTION_POOL_KWARGS": {"decode_responses": True, "health_check_interval": 1}},
        {"CONNECTION_POOL_KWARGS": {"protocol": 2}},
        {"PARSER_CLASS": "redis._parsers._RESP3Parser"},
        {"PARSER_CLASS": "redis._parsers._RESP2Parser", "CONNECTION_POOL_KWARGS": {"protocol": 2}},
        {
            "CONNECTION_POOL_CLASS": "redis.BlockingConnectionPool",
            "CONNECTION_POOL_KWARGS": {"max_connections": 1, "timeout": 1},
        },
    ],
    ids=["decoding", "protocol 2", "no hiredis", "no hiredis, protocol 2", "blocking pool"],
)
def test_client_options(start, settings, options):
    server = start(RedisServer())
    settings.CACHES = server.caches(**options)
    use_every_feature()
    await_subscriber(server)


def test_retry_on_timeout(redis, start, settings):
    proxy = start(Proxy(redis.port))
    settings.CACHES = redis.caches(
        proxy.url, SOCKET_TIMEOUT=0.5, CONNECTION_POOL_KWARGS={"retry_on_timeout": True}
    )
    assert is_free("job")
    proxy.swallow(b"EVALSHA")
    with distlock("job"):
        proxy.lose_reply(b"EVALSHA")
    assert proxy.faults == 2
    assert leftovers(redis) == []
