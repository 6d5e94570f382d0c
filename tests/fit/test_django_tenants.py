"""Real django-tenants on PostgreSQL, with tenant-schemas-celery and a real worker."""

import json

import django
import pytest
import redis

from tests.support.remote import Remote, RemoteError, celery_worker
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("tenants")

BY_SCHEMA, BY_REGION = (f"tests.fit.tenants.scope.{name}" for name in ("schema", "region"))


@pytest.fixture(scope="module")
def broker():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="module")
def variables(broker, database_server, django_db_blocker):
    with django_db_blocker.unblock():
        database = database_server("postgresql").new_database()
    servers = {"database": database, "broker": broker.url, "locks": broker.url.replace("/0", "/1")}
    return {
        "DJANGO_SETTINGS_MODULE": "tests.fit.tenants.settings",
        "DEPLOYMENT": json.dumps(servers),
    }


@pytest.fixture(scope="module")
def running(variables):
    with Remote("tests.fit.tenants.program", **variables) as remote:
        remote.set_up("acme", "globex")
        yield remote


@pytest.fixture
def site(running, broker):
    broker.client.flushall()
    running.use_scope(None)
    return running


def test_without_a_scope_names_stay_global_and_a_check_says_so(site):
    assert site.excludes("report", "acme", "globex")
    assert site.excludes("invoice", "acme", "globex")
    assert site.check_ids() == ["distlock.W005"]


def test_with_a_scope_only_what_is_shared_has_one_lock(site):
    site.use_scope(BY_SCHEMA)
    for own in ("report", "invoice"):
        assert site.excludes(own, "acme", "acme")
        assert not site.excludes(own, "acme", "globex")
    assert site.excludes("report", "acme", "globex", scoped=False)
    assert not site.excludes("invoice", "acme", "globex", scoped=False)
    with pytest.raises(RemoteError, match="Enter schema_context"):
        site.excludes("books.invoice:7", "public", "acme")
    assert site.excludes("customer", "acme", "globex")
    assert site.excludes("customer", "acme", "public")
    assert site.check_ids() == []


def test_tenants_lose_no_update_to_a_shared_row(site):
    site.use_scope(BY_SCHEMA)
    assert site.add_credit(["acme", "globex", "public"], times=15) == 45


def test_the_database_store_serves_every_tenant_from_the_public_schema(site):
    site.use_database_store(BY_SCHEMA)
    assert site.excludes("customer", "acme", "globex")
    assert not site.excludes("invoice", "acme", "globex")


def test_a_fence_for_each_tenant_is_warned_of(site):
    site.use_scope(BY_SCHEMA)
    assert site.check_ids(TENANT_APPS=["django_distlock"]) == ["distlock.W006"]


def test_each_tenant_has_its_own_ledger(site):
    assert [site.restock("acme", 3), site.restock("globex", 5)] == [3, 5]


def test_an_async_view_locks_in_its_tenants_scope(site):
    site.use_scope(BY_SCHEMA)
    names = [f"@acme/{name}" for name in ("acquired", "block", "books.invoice:7", "decorated")]
    names.append("cache:default:acme::1:totals")
    assert site.visit("acme") == {"names": names, "is_locked": True}
    with pytest.raises(RemoteError, match="does not show the tenant to async code"):
        site.ask_on_the_event_loop()


@pytest.mark.parametrize("scope", [None, BY_SCHEMA, BY_REGION])
def test_a_call_is_a_twin_only_within_its_tenant(site, scope):
    site.use_scope(scope)
    ids = [site.send(schema, "receipt") for schema in ("acme", "globex", "public") * 2]
    assert ids[:3] == ids[3:]
    assert len(set(ids)) == 3


@pytest.mark.parametrize(("number", "scope"), [(1, None), (2, BY_SCHEMA), (3, BY_REGION)])
def test_a_stored_result_answers_only_its_tenant(site, number, scope):
    site.use_scope(scope)
    schemas = ["acme", "globex", "public"]
    results = [site.apply_event(schema, number) for schema in schemas * 2]
    assert results[:3] == results[3:]
    assert [schema for schema, _ in results[:3]] == schemas


def test_stored_results_outlive_making_the_schema_the_scope(site):
    before = site.apply_event("acme", 9)
    site.use_scope(BY_SCHEMA)
    assert site.apply_event("acme", 9) == before


def test_each_tenants_call_runs_in_its_own_schema(site, broker, variables):
    def started():
        return sorted(broker.client.lrange("started", 0, -1))

    schemas, log = ["acme", "globex"], broker.folder / "worker"
    with celery_worker("tests.fit.tenants.tasks", log, "-c3", **variables):
        for task, runs in {"receipt": 1, "reminder": 2}.items():
            broker.client.delete("started")
            broker.client.set("gate", 1)
            ids = [site.send(schema, task) for schema in schemas]
            wait_until(lambda: started() == schemas)  # Neither waits for the other.
            ids += [site.send(schema, task) for schema in schemas]
            wait_until(lambda ids=ids: all(task_id in log.read_text() for task_id in ids))
            broker.client.delete("gate")
            assert [site.outcome(task_id) for task_id in ids] == schemas * 2
            assert started() == sorted(schemas * runs)
        assert [site.receipts(schema) for schema in schemas] == [3, 3]

        # After a wipe it is the sweep that sends a waiting call, and the sweep has no tenant.
        broker.client.delete("started")
        broker.client.set("gate", 1)
        for schema in schemas:
            site.send(schema, "statement")
        wait_until(lambda: started() == schemas)
        ids = [site.send(schema, "statement") for schema in schemas]
        wait_until(lambda: all(f"[{task_id}] ignored" in log.read_text() for task_id in ids))
        with redis.Redis("127.0.0.1", broker.port, db=1) as locks:
            locks.flushdb()
        wait_until(lambda: len(started()) == 3)
        broker.client.delete("gate")
        assert [site.outcome(task_id) for task_id in ids] == schemas


def test_paced_calls_run_for_each_tenant_in_its_schema(site, broker, variables):
    schemas = ["acme", "globex"]
    with celery_worker("tests.fit.tenants.tasks", broker.folder / "worker", "-c2", **variables):
        ids = [site.send(schema, task) for task in ("reindex", "hourly") for schema in schemas]
        assert [site.outcome(task_id) for task_id in ids] == schemas * 2
        broker.client.delete("started")
        for schema in schemas:
            site.send_on_commit(schema, "receipt")
        wait_until(lambda: sorted(broker.client.lrange("started", 0, -1)) == schemas)


if django.VERSION >= (6, 0):

    def test_an_async_task_on_the_immediate_backend_runs_each_time(site):
        assert site.enqueue_in_turn("acme") == [1, 2, 3]
