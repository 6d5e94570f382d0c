"""Beside routers: a replica whose replay is paused, and models in another database."""

import pytest
from asgiref.sync import async_to_sync

from django_distlock import LockError, distlock
from tests.project.models import Account, Job
from tests.support.databases import use_database
from tests.support.holders import is_free
from tests.support.servers import PostgresReplica
from tests.support.stale_reads import ReadsFromOther
from tests.transactions.steps import ON_ONE, balance, store

pytestmark = pytest.mark.oldest


@pytest.fixture
def lagging(account, database, start, settings):
    """The replica has a balance of 0 for good, and the primary has 5."""
    replica = start(PostgresReplica(database))
    replica.pause_replay()
    store(5)
    settings.DATABASE_ROUTERS = [ReadsFromOther()]
    with use_database(replica.settings, "other"):
        yield


@ON_ONE
def test_blocks_that_protect_rows_read_the_primary(account, lagging):
    def add_one():
        row = Account.objects.get()
        row.balance += 1
        row.save()

    for lock in (distlock("account", atomic=True), distlock(account)):
        with lock:
            add_one()
            assert balance("other") == 0  # An explicit using() is obeyed.
    assert (balance(), Account.objects.get().balance) == (7, 0)

    for options in ({}, {"atomic": True}):
        deferred = Account.objects.defer("balance").get()
        with distlock(deferred, refresh=True, **options):
            assert deferred.balance == 7

    with distlock("report"):  # It names no row, so the router decides.
        assert Account.objects.get().balance == 0

    async def read():
        async with distlock(account):
            return (await Account.objects.aget()).balance

    assert async_to_sync(read)() == 7


class AccountsInOther:
    def db_for_read(self, model, **hints):
        return "other" if model is Account else None

    db_for_write = db_for_read


class AccountsAreOnlyRead:
    db_for_read = AccountsInOther.db_for_read

    def allow_migrate(self, db, app_label, model_name=None, **hints):
        return model_name != "account" or db == "other"


@ON_ONE
def test_a_database_that_is_only_read_is_no_replica(other_database, settings):
    Account.objects.using("other").create(balance=3)
    settings.DATABASE_ROUTERS = [AccountsAreOnlyRead()]
    with distlock("import", atomic=True):
        assert Account.objects.get().balance == 3


def transfer(source, target, **options):
    with distlock(source, target, atomic=True, refresh=True, **options):
        source.balance -= 10
        source.save()
        raise KeyError


@pytest.mark.parametrize("routers", [[AccountsInOther()], []], ids=["router", "using"])
def test_rows_in_another_database_need_using(other_database, settings, routers):
    settings.DATABASE_ROUTERS = routers
    accounts = Account.objects.using("other")
    source, target = accounts.create(balance=100), accounts.create()
    with pytest.raises(LockError, match=r"Pass using='other'"):
        transfer(source, target)
    with pytest.raises(KeyError):
        transfer(source, target, using="other")
    assert [each.balance for each in accounts.order_by("pk")] == [100, 0]
    assert is_free(source)


@ON_ONE
@pytest.mark.parametrize(
    "lock",
    [
        distlock("project.account:1", atomic=True),
        distlock(key=lambda: Account(pk=1), atomic=True),
        distlock("project.account:{number}", atomic=True),
    ],
)
def test_so_do_rows_that_are_only_named(other_database, settings, lock):
    settings.DATABASE_ROUTERS = [AccountsInOther()]
    with pytest.raises(LockError, match=r"Pass using='other'"):
        lock(lambda number=1: pytest.fail("ran"))()


@ON_ONE
@pytest.mark.parametrize("using", [None, "other"])
def test_rows_in_two_databases_cannot_share_a_transaction(other_database, using):
    rows = Account.objects.using("other").create(), Job.objects.create()
    with (
        pytest.raises(LockError, match="'default' and 'other'"),
        distlock(rows, atomic=True, using=using),
    ):
        pytest.fail("ran")


@ON_ONE
@pytest.mark.parametrize(
    "write", [Account.objects.create, lambda: Account.objects.get_or_create(pk=2)]
)
def test_a_write_beside_a_fence_needs_using_whatever_the_name(other_database, settings, write):
    settings.DATABASE_ROUTERS = [AccountsInOther()]
    Account.objects.create(pk=1)
    with pytest.raises(LockError, match="Pass using='other'"), distlock("cart", atomic=True):
        write()
    assert Account.objects.count() == 1
    with distlock("cart", atomic=True, using="default"):
        Account.objects.update(balance=1)
    with distlock("outer", atomic=True, using="other"), distlock("cart", atomic=True):
        Account.objects.update(balance=2)
    assert balance("other") == 2
