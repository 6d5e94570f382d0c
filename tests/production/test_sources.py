"""Each setting that can say where Redis is."""

import fakeredis
import pytest
import redis as redis_py
import valkey
from django.core.cache import cache

from django_distlock import LockUnavailable, distlock
from tests.production.helpers import certificates, hand_over, take_async, use_every_feature
from tests.support.holders import is_free, leftovers
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, free_port
from tests.support.topologies import SERVICE, Cluster, Watched

pytestmark = [pytest.mark.oldest, pytest.mark.slow]

DJANGO_REDIS = "django_redis.cache.RedisCache"
BUILT_IN = "django.core.cache.backends.redis.RedisCache"
VALKEY = "django_valkey.cache.ValkeyCache"
ASYNC_VALKEY = "django_valkey.async_cache.cache.AsyncValkeyCache"
VALKEY_CLUSTER = "django_valkey.cluster_cache.cache.ClusterValkeyCache"
URL = "URL"
SOURCES = [DJANGO_REDIS, BUILT_IN, VALKEY, ASYNC_VALKEY, URL]

each_source = pytest.mark.parametrize("source", SOURCES)


@pytest.fixture
def point(settings):
    """Say where locks live, with the options as that source spells them."""

    def point_at(source, location, **options):
        if source == URL:
            settings.DISTLOCK = {"URL": location, "OPTIONS": options}
        else:
            alias = {"BACKEND": source, "LOCATION": location, "OPTIONS": options}
            settings.CACHES, settings.DISTLOCK = {"default": alias}, {}

    return point_at


def spelled(source, password=None, socket_timeout=None, **arguments):
    named = {"password": password, "socket_timeout": socket_timeout}
    named = {key: value for key, value in named.items() if value}
    if source == BUILT_IN:
        return named | arguments
    options = {key.upper(): value for key, value in named.items()}
    return options | {"CONNECTION_POOL_KWARGS": arguments}


def test_all_sources_exclude_each_other(redis, point):
    point(URL, redis.url)
    lease = distlock("job").acquire()
    for source in SOURCES:
        point(source, redis.url)
        assert not is_free("job")
        hand_over("another")
    lease.release()


@pytest.fixture(scope="module")
def guarded(start_for_session, tmp_path_factory):
    """A server that wants a password and a client certificate."""
    server_options, client_options = certificates(tmp_path_factory.mktemp("tls"))
    port = free_port()
    server = start_for_session(RedisServer("--tls-port", port, *server_options))
    server.client.execute_command("ACL SETUSER default resetpass >s3cret,;")
    return server, f"127.0.0.1:{port}", client_options


@each_source
def test_tls_a_password_and_a_database_number(guarded, point, source):
    server, address, tls = guarded
    server.client.flushall()
    scheme = "valkeys" if "valkey" in source else "rediss"
    point(source, f"{scheme}://{address}/3", **spelled(source, password="s3cret,;", **tls))
    hand_over()
    assert take_async("job")
    assert list(server.client.info("keyspace")) == ["db3"]

    point(source, f"{scheme}://:s3cret,;@{address}/3", **spelled(source, **tls))
    assert is_free("job")
    point(source, f"{scheme}://{address}/3", **spelled(source, password="wrong", **tls))
    with pytest.raises(LockUnavailable, match="invalid username-password"):
        is_free("job")
    point(source, f"{scheme}://{address}/3", **spelled(source, password="s3cret,;"))
    with pytest.raises(LockUnavailable, match="certificate verify failed"):
        is_free("job")


@each_source
def test_socket_options(redis, start, point, source):
    proxy = start(Proxy(redis.port))
    options = spelled(source, socket_timeout=0.1, socket_keepalive=True, client_name="shop")
    point(source, proxy.url, **options)
    proxy.delay = 0.3  # The default timeout would bear it.
    with pytest.raises(LockUnavailable, match="Timeout"):
        is_free("job")
    point(source, redis.url, **spelled(source, client_name="shop"))
    assert is_free("job")
    assert "shop" in [client["name"] for client in redis.client.client_list()]


@pytest.mark.parametrize("source", [DJANGO_REDIS, BUILT_IN, VALKEY, URL])
@pytest.mark.parametrize("join", [list, ",".join, ";".join])
def test_of_several_servers_the_first_is_the_primary(redis, point, source, join):
    point(source, join([redis.url, "unix:///nonexistent"]))
    with distlock("job"):
        assert leftovers(redis)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (BUILT_IN, {"db": "0", "pool_class": "redis.BlockingConnectionPool", "timeout": 1}),
        (BUILT_IN, {"pool_class": redis_py.BlockingConnectionPool, "max_connections": 1}),
        (BUILT_IN, {"serializer": "django.core.cache.backends.redis.RedisSerializer"}),
        (
            VALKEY,
            {
                "CONNECTION_POOL_CLASS": "valkey.BlockingConnectionPool",
                "CONNECTION_POOL_KWARGS": {"timeout": 1, "connection_class": valkey.Connection},
                "PARSER_CLASS": "valkey._parsers.resp2._RESP2Parser",
            },
        ),
    ],
)
def test_options_that_are_for_the_cache_alone(redis, point, source, options):
    point(source, redis.url, **options)
    hand_over()
    assert cache.get_or_set("key", 1) == 1


def test_a_url_ignores_the_projects_connection_factory(redis, point, settings):
    settings.DJANGO_REDIS_CONNECTION_FACTORY = "django_redis.pool.SentinelConnectionFactory"
    point(URL, redis.url)
    assert is_free("job")


def test_sentinel(start, point):
    servers = start(Watched(replicas=0))
    sentinels = {"SENTINELS": [servers.sentinel.address]}
    for source, options in {
        URL: sentinels,
        VALKEY: sentinels | {"CLIENT_CLASS": "django_valkey.client.SentinelClient"},
    }.items():
        point(source, f"redis://{SERVICE}/0", **options)
        hand_over()
        with distlock("job"):
            assert leftovers(servers.primary)


def test_sentinel_with_a_primary_that_speaks_tls(guarded, start, point):
    _, address, tls = guarded
    servers = start(Watched(replicas=0))
    proxy = start(Proxy(servers.sentinel.port))
    # The sentinel watches a plain port, so its answer is changed to the one for TLS.
    proxy.reply_rewrites = {b"%d" % servers.primary.port: address.partition(":")[2].encode()}
    options = spelled(URL, password="s3cret,;", **tls)
    point(URL, f"rediss://{SERVICE}/0", SENTINELS=[("127.0.0.1", proxy.port)], **options)
    hand_over()


def test_cluster(start, point):
    (node,) = start(Cluster(shards=1)).nodes
    node.client.execute_command("ACL SETUSER default resetpass >s3cret")
    factory = "django_distlock.cluster.ConnectionFactory"
    for source, options in {
        URL: {"CONNECTION_FACTORY": factory, "PASSWORD": "s3cret"},
        VALKEY_CLUSTER: {"BASE_CLIENT_KWARGS": {"password": "s3cret", "read_from_replicas": True}},
    }.items():
        node.client.config_resetstat()
        point(source, node.url, **options)
        hand_over()
        assert node.calls_of("cluster|slots") + node.calls_of("cluster")


@pytest.mark.parametrize("source", [DJANGO_REDIS, BUILT_IN])
def test_a_fakeredis_connection_class_in_test_settings(point, source):
    connection = fakeredis.FakeRedis().connection_pool.connection_class
    location = f"redis://127.0.0.1:{free_port()}/0"
    point(source, location, **spelled(source, connection_class=connection))
    use_every_feature()
    with distlock("job"):
        cache.set("key", 1)
        assert fakeredis.FakeRedis.from_url(location).keys("distlock:*")
