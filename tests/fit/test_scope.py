"""The SCOPE setting, in a project that tells its tenants apart by itself."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar

import pytest
from django.core.management import call_command
from django.db import connections
from django.utils.asyncio import async_unsafe

from django_distlock import LockBusy, distlock, force_release, held_locks
from django_distlock.cache import aget_or_set, get_or_set
from django_distlock.signals import lock_acquired
from tests.project.models import Account
from tests.support.holders import is_free
from tests.support.waiting import PATIENCE

_tenant = ContextVar("tenant", default="")


def current():
    return _tenant.get()


@contextmanager
def tenant(name):
    token = _tenant.set(name)
    try:
        yield
    finally:
        _tenant.reset(token)


def key_by_tenant(key, prefix, version):
    return f"{current()}:{key}"


@pytest.fixture(autouse=True)
def scoped(redis, settings):
    settings.DISTLOCK = {"SCOPE": f"{__name__}.current"}


def names():
    return [held.name for held in held_locks()]


@pytest.mark.parametrize("target", ["report", "project.account:export"])
def test_equal_names_in_different_scopes_are_different_locks(target):
    lock = distlock(target)  # As at module level: the scope is read on entry.
    with tenant("acme"), lock:
        assert (is_free(target), lock.locked(), lock.owned()) == (False, True, True)
        for other in ("globex", ""):
            with tenant(other):
                assert (is_free(target), lock.locked(), lock.owned()) == (True, False, False)


@pytest.mark.parametrize("row", [Account(pk=1), "project.account:1"], ids=["instance", "text"])
def test_a_row_has_one_lock_whoever_asks(row):
    with tenant("acme"):
        distlock(row).acquire().detach()
    assert names() == ["project.account:1"]
    with tenant("globex"):
        assert not is_free(Account(pk=1))
        assert force_release(row)


def test_rows_in_a_database_for_each_tenant_can_be_scoped():
    with tenant("acme"), distlock(Account(pk=1), scoped=True):
        assert names() == ["@acme/project.account:1"]
        assert force_release("project.account:1", scoped=False) is False


def test_a_tenant_and_a_job_without_one_both_count(database):
    account = Account.objects.create()

    def add_ten_times(name):
        with tenant(name), closing(connections["default"]):
            row = Account.objects.get(pk=account.pk)
            for _ in range(10):
                with distlock(row, atomic=True, refresh=True):
                    assert names() == [f"project.account:{row.pk}"]
                    row.balance += 1
                    row.save()

    with ThreadPoolExecutor() as threads:
        list(threads.map(add_ten_times, ["acme", ""]))
    assert Account.objects.get().balance == 20


def test_scoped_false_is_the_global_lock():
    with tenant("acme"), distlock("migrations", scoped=False):
        assert names() == ["migrations"]
        assert is_free("migrations")
        with tenant("globex"):
            assert not is_free("migrations", scoped=False)
        with tenant(""):
            assert not is_free("migrations")


def test_no_spelling_reaches_into_another_scope():
    pairs = [("a", "b/c"), ("a/b", "c"), ("a%2Fb", "c"), ("", "@a/b/c"), ("", "@/@a/b/c")]
    for scope, name in pairs:
        with tenant(scope):
            distlock(name, wait=0).acquire().detach()
    assert len(names()) == len(pairs)


def test_a_decorator_and_async_code_read_the_scope_at_each_call():
    @distlock("cart:{number}")
    def plain(number):
        return names()

    @distlock("cart:{number}")
    async def awaited(number):
        async with distlock("block"):
            return names()

    for name in ("acme", "globex"):
        with tenant(name):
            assert plain(1) == [f"@{name}/cart:1"]
            assert asyncio.run(awaited(1)) == [f"@{name}/block", f"@{name}/cart:1"]


def test_a_scope_that_needs_the_database_works_in_async_code(settings):
    settings.DISTLOCK = {"SCOPE": async_unsafe(current)}

    async def enter():
        async with distlock("report"), distlock("report"):
            return names()

    with tenant("acme"):
        assert asyncio.run(enter()) == ["@acme/report"]


def test_callers_see_their_own_names_and_metrics_get_no_tenant():
    labels = []

    def note(label, **kwargs):
        labels.append(label)

    lock_acquired.connect(note)
    with tenant("acme"), distlock("report:1") as lease:
        assert list(lease.tokens) == ["report:1"]
        with pytest.raises(LockBusy, match="@acme/report:1"):
            distlock("report:1", wait=0).acquire()
    lock_acquired.disconnect(note)
    assert labels == ["report"]


def test_a_handle_carries_its_scope():
    with tenant("a" * 200):
        handle = distlock("n" * 1000).acquire().detach()
    with tenant("globex"), distlock.resume(handle):
        assert names() == [f"@{'a' * 200}/{'n' * 1000}"]
    assert names() == []


def test_force_release_stays_in_its_scope():
    for name in ("acme", "globex", ""):
        with tenant(name):
            distlock("report").acquire().detach()
    with tenant("acme"):
        assert force_release("report")
        assert not force_release("@globex/report")
        assert names() == ["@globex/report", "report"]
        assert force_release("report", scoped=False)
        (held,) = held_locks()
        assert force_release(held.name, held.token)
    assert names() == []


def test_the_command_takes_the_names_that_it_lists(db):
    with tenant("acme"):
        distlock("report").acquire().detach()
    call_command("distlock", "release", "@acme/report")
    assert names() == []


def test_the_fence_of_one_tenant_does_not_stop_another(database):
    first, second = (Account.objects.create() for _ in range(2))
    with tenant("acme"), distlock("report", atomic=True):
        first.save()
        with tenant("globex"), distlock("report", atomic=True):
            Account.objects.filter(pk=second.pk).update(balance=1)
            assert names() == ["@acme/report", "@globex/report"]
    assert Account.objects.get(pk=second.pk).balance == 1


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (None, TypeError, "must return text"),
        (7, TypeError, "not 7"),
        ("a" * 201, ValueError, "200"),
    ],
)
def test_a_bad_scope_is_named_and_nothing_is_locked(value, error, cause):
    with tenant(value), pytest.raises(error, match=cause), distlock("report"):
        pass
    assert names() == []


def test_fake_locks_take_names_as_the_code_gives_them(locks):
    with tenant("acme"):
        with locks.held_by_other("report"):
            assert not is_free("report")
        assert is_free("report")
    locks.assert_locked("report")


@pytest.mark.parametrize(
    "backend",
    [
        "django_redis.cache.RedisCache",
        "django.core.cache.backends.redis.RedisCache",
        "django.core.cache.backends.locmem.LocMemCache",
    ],
)
def test_get_or_set_follows_the_key_function(redis, settings, backend):
    alias = {"BACKEND": backend, "LOCATION": redis.url, "KEY_FUNCTION": key_by_tenant}
    settings.CACHES, settings.DISTLOCK = {"default": alias}, {"URL": redis.url}
    both_compute = threading.Barrier(2, timeout=PATIENCE)

    def compute():
        both_compute.wait()
        return current()

    def totals(name):
        with tenant(name):
            if name == "acme":
                return get_or_set("totals", compute, timeout=0, wait=0)
            return asyncio.run(aget_or_set("totals", compute, timeout=0, wait=0))

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(totals, ["acme", "globex"])) == ["acme", "globex"]


def test_an_entry_that_tenants_share_has_one_lock():
    with tenant("acme"):
        assert get_or_set("totals", names) == ["cache:default:totals"]
