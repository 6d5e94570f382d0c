"""Restricted users, and servers that refuse writes."""

import re
from importlib.resources import files

import pytest

from django_distlock import LockUnavailable, distlock
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.service import current_service
from django_distlock._stores.operations import Acquire, Release
from tests.production.acl import add_user, documented_rules, refusals
from tests.production.helpers import (
    await_renewal,
    await_subscriber,
    take_async,
    use_every_feature,
)
from tests.support.holders import TTL, is_free, leftovers, pass_through
from tests.support.topologies import Node, Replicated

pytestmark = [pytest.mark.oldest, pytest.mark.slow]


@pytest.fixture
def server(start, settings):
    server = start(Node())
    settings.CACHES = server.caches()
    return server


def test_the_documented_acl_suffices(start, settings):
    primary = start(Replicated()).primary
    settings.CACHES = primary.caches(primary.url.replace("/0", "/3"), **add_user(primary))
    settings.DISTLOCK = {"REPLICAS": 1}
    use_every_feature()
    await_subscriber(primary)
    assert refusals(primary) == set()


def test_the_documented_acl_has_what_the_scripts_call_and_no_more():
    sources = "".join(
        file.read_text() for file in (files("django_distlock._stores.redis") / "lua").iterdir()
    )
    in_scripts = {name.lower() for name in re.findall(r"call\('(\w+)'", sources)}
    sent_directly = {"eval", "evalsha", "select", "subscribe", "wait"}
    allowed = {word[1:].partition("|")[0] for word in documented_rules()[0] if word.startswith("+")}
    assert allowed == in_scripts | sent_directly


@pytest.mark.parametrize("denial", ["-publish", "-subscribe", "resetchannels"])
def test_without_messages_waiters_ask_often(server, settings, denial):
    settings.CACHES = server.caches(**add_user(server, denial))
    use_every_feature()
    assert refusals(server)
    assert server.client.pubsub_channels() == []  # Subscribed, they would ask ten times less often.


def test_a_waiter_is_served_when_only_the_releaser_may_not_publish(server, settings, spawn):
    waiter_caches = settings.CACHES
    settings.CACHES = server.caches(**add_user(server, "-publish"))
    lease = distlock("job").acquire()
    settings.CACHES = waiter_caches
    waiter = spawn(pass_through, "job")
    await_subscriber(server)
    lease.release()
    assert waiter.result()[0] > lease.token


def test_a_denied_wait_fails_the_grant_but_not_a_release_beside_it(server, settings):
    settings.CACHES = server.caches(**add_user(server, "-wait"))
    (grant,) = distlock("held").acquire()._grants
    settings.DISTLOCK = {"REPLICAS": 1}
    with pytest.raises(LockUnavailable, match="'wait'"):
        is_free("job")

    ask = Acquire("job", "owner", 1, 1, grant.terms.description, None)
    batch = [Release(grant.name, grant.owner), ask]
    released, refused = finish(BLOCKING.execute(current_service().client, batch))
    grant.end()
    assert released is True
    assert isinstance(refused, LockUnavailable)


def test_a_wrong_password_is_named(server, settings):
    settings.CACHES = server.caches(**add_user(server) | {"PASSWORD": "wrong"})
    with pytest.raises(LockUnavailable, match="invalid username-password"):
        is_free("job")


def fill(server):
    server.client.config_set("maxmemory", 1)


def demote(server):
    server.client.replicaof("127.0.0.1", server.port)  # Of itself, so it never syncs.


@pytest.mark.parametrize("take", [pass_through, take_async])
@pytest.mark.parametrize(("refuse", "reason"), [(fill, "maxmemory"), (demote, "read only")])
def test_a_server_that_refuses_writes_is_unavailable(server, take, refuse, reason):
    assert take("job")
    refuse(server)
    with pytest.raises(LockUnavailable, match=reason):
        take("job")
    assert leftovers(server) == []


def test_a_full_server_still_renews_and_releases(server):
    with distlock("job", ttl=TTL):
        fill(server)
        await_renewal("job")
    assert leftovers(server) == []
