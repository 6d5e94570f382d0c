"""Beside what projects already run."""

import json

import pytest
from celery import Celery
from django.db import connection, transaction
from django.db.models import F

from django_distlock import distlock
from django_distlock.testing import race
from tests.project.models import Account
from tests.race.helpers import balances, deposit, every_deposit_counts, only_on, steps, story
from tests.support.databases import use_database
from tests.support.remote import Remote
from tests.support.stale_reads import ReadsFromOther

pytestmark = pytest.mark.oldest


@pytest.fixture
def account(database):
    return Account.objects.create(pk=1)


def fenced():
    with distlock("account", atomic=True):
        deposit()


@only_on("sqlite")
def test_eager_tasks_on_commit(account):
    app = Celery(set_as_current=False, broker="memory://")
    app.conf.task_always_eager = True
    racy = app.task(deposit, shared=False)

    @app.task(shared=False)
    def add():
        return Account.objects.update(balance=F("balance") + 10)

    def after_the_commit():
        with transaction.atomic():
            transaction.on_commit(racy.delay)

    told = story(after_the_commit, after_the_commit, check=every_deposit_counts)
    assert steps(told).endswith("B:SELECT B:UPDATE A:UPDATE")
    race(*[lambda: add.delay().get()] * 2, check=every_deposit_counts)
    assert add.delay().get() == 1


@only_on("postgresql")
def test_a_router_that_reads_a_mirror_with_other_settings(account, database, settings):
    """It is first used after a write, too late to be saved by itself."""

    def write_and_read():
        Account.objects.update(balance=F("balance") + 10)
        return balances(None)

    settings.DATABASE_ROUTERS = [ReadsFromOther()]
    mirror = database.settings | {"HOST": "localhost", "TEST": {"MIRROR": "default"}}
    with use_database(mirror, "other"):
        race(write_and_read, write_and_read, check=every_deposit_counts)
        race(fenced, fenced, check=every_deposit_counts, switches=1)
    assert balances() == [0]


@only_on("postgresql")
@pytest.mark.parametrize(
    "pool",
    [
        {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}},
        {"ENGINE": "dj_db_conn_pool.backends.postgresql"},
    ],
    ids=["django", "sqlalchemy"],
)
def test_a_pool(account, pool):
    with use_database(connection.settings_dict | pool) as pooled:
        try:
            story(deposit, deposit, check=every_deposit_counts)
            race(fenced, fenced, check=every_deposit_counts, switches=1)
            with pooled.cursor() as cursor:
                cursor.execute("SHOW synchronous_commit")
                assert cursor.fetchone() == ("on",)
        finally:
            pooled.close()
            pooled.close_pool()


def test_under_django_tenants_callers_start_in_the_tests_schema(
    redis, database_server, django_db_blocker
):
    with django_db_blocker.unblock():
        database = database_server("postgresql").new_database()
    database["TEST"] = {"NAME": database["NAME"]}
    deployment = json.dumps({"database": database, "broker": redis.url, "locks": redis.url})
    variables = {"DJANGO_SETTINGS_MODULE": "tests.fit.tenants.settings", "DEPLOYMENT": deployment}
    with Remote("tests.race.tenants_program", **variables) as site:
        site.set_up("acme")
        assert site.race_in("acme") == (2, 0)
