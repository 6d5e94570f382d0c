"""Each way to connect that the manual shows, with its addresses changed to our servers'."""

import pytest
from django.core import checks

from django_distlock import distlock
from tests.docs.examples import examples_in
from tests.support.holders import is_free, leftovers
from tests.support.topologies import SERVICE, Cluster, Replicated, Watched

pytestmark = pytest.mark.slow

LOCAL = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}


def apply(example, settings, addresses):
    names = {"CACHES": {"default": LOCAL}}
    exec(example, names)
    text = repr((names["CACHES"], names["DISTLOCK"]))
    for shown, ours in addresses.items():
        text = text.replace(shown, ours)
    settings.CACHES, settings.DISTLOCK = eval(text)
    assert checks.run_checks(tags=["distlock"], include_deployment_checks=True) == []


def test_connecting(start, settings):
    watched, (node,) = start(Watched(replicas=0)), start(Cluster(shards=1)).nodes
    addresses = {
        "redis.internal:6379": f"127.0.0.1:{watched.primary.port}",
        "service-name": SERVICE,
        **{f"('sentinel-{n}', 26379)": repr(watched.sentinel.address) for n in (1, 2, 3)},
        **{f"node-{n}:6379": f"127.0.0.1:{node.port}" for n in (1, 2)},
    }
    first, *others, cluster = examples_in("redis.md")
    apply(first, settings, addresses)
    distlock("job").acquire().detach()
    for example in others:
        apply(example, settings, addresses)
        assert not is_free("job")
    apply(cluster, settings, addresses)
    with distlock("job"):
        assert leftovers(node)


def test_production(start, settings):
    primary = start(Replicated()).primary
    (example,) = examples_in("production.md")
    apply(example, settings, {"redis.internal:6379": f"127.0.0.1:{primary.port}"})
    waits = primary.calls_of("wait")
    assert is_free("job")
    assert primary.calls_of("wait") > waits
