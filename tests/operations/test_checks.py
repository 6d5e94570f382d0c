import sys
from functools import partial
from types import ModuleType
from unittest.mock import Mock

import celery
import pytest
from django.core import checks
from django.urls import include, path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.http import require_POST
from rest_framework.decorators import api_view
from rest_framework.viewsets import ViewSet

from django_distlock import distlock
from django_distlock._stores.redis.topology import Topology
from django_distlock.middleware import LockErrorMiddleware
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, Watched

pytestmark = pytest.mark.oldest

NOWHERE = "unix:///nonexistent"
LOCAL = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}
BUILT_IN = "django.core.cache.backends.redis.RedisCache"
VALKEY = "django_valkey.cache.ValkeyCache"
SENTINEL = {"CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory"}


def run(deploy=False):
    messages = checks.run_checks(tags=["distlock"], include_deployment_checks=deploy)
    assert all(message.hint for message in messages)
    return {message.id.removeprefix("distlock."): message.msg for message in messages}


def alias(location=NOWHERE, backend="django_redis.cache.RedisCache", **options):
    return {"BACKEND": backend, "LOCATION": location, "OPTIONS": options}


def test_ordinary_checks_do_not_connect(redis):
    before = redis.client.info("stats")["total_connections_received"]
    assert run() == {}
    assert redis.client.info("stats")["total_connections_received"] == before


@pytest.mark.parametrize(
    ("value", "id", "cause"),
    [
        ([], "E001", "must be a dict"),
        ({"TLL": 5}, "E001", "'TLL' is unknown"),
        ({"TTL": "30"}, "E001", "TTL must be"),
        ({"CACHE": "locks"}, "E002", "not in CACHES"),
        ({"CACHE": "default", "URL": NOWHERE}, "E001", "CACHE and URL both say"),
        ({"URL": None}, "E001", "URL must be a URL"),
        ({"URL": []}, "E001", "URL must be a URL"),
        ({"URL": "localhost:6379"}, "E003", "schemes"),
        ({"OPTIONS": {"PASSWORD": "secret"}}, "E001", "OPTIONS go with URL"),
        ({"URL": NOWHERE, "OPTIONS": {"password": "secret"}}, "E003", "'password' is not one"),
        ({"URL": NOWHERE, "OPTIONS": {"CONNECTION_POOL_KWARGS": {"tls": 1}}}, "E003", "'tls'"),
        ({"URL": NOWHERE, "OPTIONS": {"SOCKET_TIMEOUT": "5"}}, "E003", "Socket timeout"),
        ({"SCOPE": "no.such.function"}, "E001", "SCOPE cannot be imported"),
        ({"SCOPE": "os.sep"}, "E001", "SCOPE must be the dotted path of a function"),
    ],
)
def test_a_bad_setting(settings, value, id, cause):
    settings.DISTLOCK = value
    ((found, message),) = run(deploy=True).items()
    assert found == id
    assert cause in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("cache", "id", "cause"),
    [
        (LOCAL, "E002", "Locks need Redis or Valkey"),
        (alias(backend="no.such.Backend"), "E002", "No module named"),
        ({}, "E002", "BACKEND"),
        (alias(""), "E002", "no LOCATION"),
        (
            alias(CLIENT_CLASS="django_redis.client.ShardClient"),
            "E002",
            "Sentinel, or Redis Cluster",
        ),
        (alias("localhost:6379"), "E003", "schemes"),
        (alias(**SENTINEL), "E003", "SENTINELS"),
        (alias(backend=BUILT_IN, PASSWORD="secret"), "E003", "'PASSWORD'"),
        (alias(backend=VALKEY, CLIENT_CLASS="django_valkey.client.ShardClient"), "E002", "Shard"),
        (alias(backend=VALKEY, CONNECTION_FACTORY="shop.Factory"), "E002", "cannot follow"),
    ],
)
def test_an_alias_that_cannot_hold_locks(settings, cache, id, cause):
    settings.CACHES = {"default": cache}
    ((found, message),) = run(deploy=True).items()
    assert found == id
    assert cause in message


def test_redis_py_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "django_distlock._stores.redis", None)
    assert run()["E002"].startswith("Locks on Redis need django-redis and redis-py")


def test_celery_below_the_floor(monkeypatch):
    monkeypatch.setattr(celery, "VERSION", celery.VERSION._replace(minor=3, micro=6))
    monkeypatch.setattr(celery, "__version__", "5.3.6")
    assert run() == {"W007": "Unique tasks need Celery 5.4 or later, and this is 5.3.6."}


def test_a_key_function_points_to_scope(settings):
    settings.CACHES = {"default": alias() | {"KEY_FUNCTION": "django_tenants.cache.make_key"}}
    assert list(run()) == ["W005"]
    settings.DISTLOCK = {"SCOPE": "builtins.str"}
    assert run() == {}


def locked(**options):
    @distlock("view", **options)
    def view(request):
        pass

    return view


class LockedMethod(View):
    @distlock("view")
    def post(self, request):
        pass


class Inheriting(LockedMethod):
    pass


@method_decorator(distlock("view"), name="dispatch")
class LockedDispatch(View):
    pass


class LockedAction(ViewSet):
    @distlock("view")
    def create(self, request):
        pass


class OwnMiddleware(LockErrorMiddleware):
    busy_status = 423


def route(settings, view):
    urls = ModuleType("urls")
    urls.urlpatterns = [path("shop/", include([path("pay/", view)]))]
    settings.ROOT_URLCONF = urls
    settings.MIDDLEWARE = ["django.middleware.common.CommonMiddleware"]


@pytest.mark.parametrize(
    "view",
    [
        locked(),
        require_POST(locked()),
        partial(locked()),
        Inheriting.as_view(),
        LockedDispatch.as_view(),
        LockedAction.as_view({"post": "create"}),
        api_view(["POST"])(locked()),
    ],
)
def test_a_decorated_view_needs_the_middleware(settings, view):
    route(settings, view)
    assert __name__ in run()["W001"]
    settings.MIDDLEWARE = [f"{__name__}.OwnMiddleware"]
    assert run() == {}


@pytest.mark.parametrize("view", [locked(on_busy=print), View.as_view(), api_view()(lambda r: r)])
def test_other_views_do_not(settings, view):
    route(settings, view)
    assert run() == {}


def under_sentinels(*hosts):
    return alias("redis://main/0", SENTINELS=[(host, 26379) for host in hosts], **SENTINEL)


@pytest.mark.parametrize(
    ("cache", "locks", "is_shared"),
    [
        (alias("redis://localhost"), alias("redis://:secret@127.0.0.1:6379/0"), True),
        (alias("redis://a/1,redis://b/1", BUILT_IN), alias(["redis://a?db=1"]), True),
        (alias("redis://a", BUILT_IN, db="2"), alias("redis://a/2"), True),
        (alias("unix:///a?db=1"), alias("unix:///a?db=1"), True),
        (under_sentinels("a", "b"), under_sentinels("b", "c"), True),
        (under_sentinels("a"), under_sentinels("b"), False),
        (alias("redis://a/0"), alias("redis://a/1"), False),
        (alias("redis://a:1"), alias("redis://a:2"), False),
        (alias("unix:///a"), alias("unix:///b"), False),
        (LOCAL, alias(), False),
    ],
)
def test_locks_in_a_caches_database(settings, monkeypatch, cache, locks, is_shared):
    settings.CACHES, settings.DISTLOCK = {"default": cache, "locks": locks}, {"CACHE": "locks"}
    for kind in (Topology, *Topology.__subclasses__()):  # These addresses are not ours to call.
        monkeypatch.setattr(kind, "locate", Mock(side_effect=OSError))
    assert ("W002" in run(deploy=True)) == is_shared


@pytest.mark.parametrize("backend", [BUILT_IN, VALKEY])
def test_a_url_in_a_caches_database(redis, settings, backend):
    scheme = "valkey" if backend == VALKEY else "redis"
    settings.CACHES = {"default": alias(redis.url.replace("redis", scheme), backend)}
    settings.DISTLOCK = {"URL": redis.url}
    assert list(run(deploy=True)) == ["W002"]


def test_an_alias_that_django_caches_in_is_shared(settings):
    assert "'default'" in run(deploy=True)["W002"]
    assert run() == {}
    settings.CACHES, settings.DISTLOCK = {"default": LOCAL, "locks": alias()}, {"CACHE": "locks"}
    settings.SESSION_CACHE_ALIAS = "locks"
    assert "'locks'" in run(deploy=True)["W002"]


@pytest.fixture
def deploy(settings):
    """Run the deployment checks, with locks on the given server and nothing else there."""

    def check(caches):
        settings.CACHES = {"default": LOCAL, "locks": caches["default"]}
        settings.DISTLOCK = {"CACHE": "locks"}
        return run(deploy=True)

    return check


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("hidden", [[], ["INFO"], ["CONFIG"], ["INFO", "CONFIG"]])
@pytest.mark.parametrize("means", ["renamed", "denied"])
def test_an_evicting_policy_where_the_server_tells_it(start, deploy, protocol, hidden, means):
    options = [part for command in hidden for part in ("--rename-command", command, "")]
    server = start(
        RedisServer("--maxmemory-policy", "volatile-ttl", *options * (means == "renamed"))
    )
    if means == "denied":
        server.client.execute_command("ACL SETUSER default", *(f"-{each}" for each in hidden))
    found = deploy(server.caches(CONNECTION_POOL_KWARGS={"protocol": protocol}))
    assert list(found) == ([] if len(hidden) == 2 else ["W003"])
    assert all("volatile-ttl" in message for message in found.values())


@pytest.mark.parametrize("deployment", [partial(Watched, replicas=0), partial(Cluster, shards=2)])
@pytest.mark.slow
def test_every_primary_of_sentinel_and_cluster_is_asked(start, deploy, deployment):
    servers = start(deployment())
    assert deploy(servers.caches()) == {}
    servers.nodes[-1].client.config_set("maxmemory-policy", "allkeys-lru")
    assert list(deploy(servers.caches())) == ["W003"]
    for node in [*servers.nodes, getattr(servers, "sentinel", servers.nodes[0])]:
        node.stop()
    assert list(deploy(servers.caches())) == ["I001"]


def test_a_server_that_is_down_is_only_noted(deploy):
    assert list(deploy({"default": alias()})) == ["I001"]
