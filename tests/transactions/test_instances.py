import enum
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils.functional import SimpleLazyObject

from django_distlock import distlock
from tests.project import models
from tests.project.models import Account
from tests.transactions.steps import ON_ONE, balance, store

pytestmark = pytest.mark.oldest

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
ID = uuid.UUID(int=10)


class Job(str, enum.Enum):  # noqa: UP042
    REPORT = "report"


SPELLINGS = {
    "project.account:7": [
        Account(pk=7),
        Account(pk="007"),
        models.AccountProxy(pk=7),
        models.Savings(pk=7),
        models.Savings(id=7),
        models.JuniorSavings(pk="7"),
        models.JuniorSavings(id=7),
        models.Card(number="4242", account_id=7),
        SimpleLazyObject(lambda: Account(pk=7)),
    ],
    f"project.transfer:{ID}": [models.Transfer(pk=ID), models.Transfer(pk=ID.hex.upper())],
    r"project.seat:a\,b,c": [models.Seat(hall="a,b", place="c")],
    r"project.seat:a,b\,c": [models.Seat(pk=("a", "b,c"))],
    "project.rate:10,2026-01-01T12:00:00+00:00": [
        models.Rate(percent=Decimal("10.00"), since=NOON),
        models.Rate(percent=10, since=NOON.astimezone(timezone(timedelta(hours=2)))),
    ],
    "report": [Job.REPORT, SimpleLazyObject(lambda: "report")],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_view_of_a_row_has_one_name(name):
    for target in SPELLINGS[name]:
        with distlock(target) as lease:
            assert list(lease.tokens) == [name]


@pytest.mark.parametrize(
    ("instance", "message"),
    [
        (Account(), "no primary key"),
        (models.Savings(), "no primary key"),
        (models.Card(number="4242"), "no primary key"),
        (models.Seat(hall="a"), "no primary key"),
        (Account(pk="seven"), "'seven' is not a primary key"),
    ],
)
def test_a_missing_or_bad_key_is_an_error(instance, message):
    with pytest.raises(ValueError, match=message):
        distlock(instance)


def test_two_copies_of_a_row_in_one_transaction_both_count(account):
    copies = [Account.objects.get(), SimpleLazyObject(Account.objects.get)]
    assert [copy.balance for copy in copies] == [0, 0]
    with transaction.atomic():
        for copy in copies:
            with distlock(copy, atomic=True, refresh=True):
                copy.balance += 1
                copy.save()
    assert balance() == 2


@ON_ONE
def test_a_queryset_and_a_decorators_instances_are_refreshed(account):
    accounts = Account.objects.all()
    list(accounts)
    store(5)
    with distlock(accounts, refresh=True):
        assert accounts[0].balance == 5
    assert distlock(key=lambda one: one, refresh=True)(lambda one: one.balance)(account) == 5


@ON_ONE
def test_refresh_in_async_code(account):
    async def main():
        async with distlock(account, refresh=True):
            return account.balance

    store(5)
    assert async_to_sync(main)() == 5


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return "other"


@ON_ONE
def test_refresh_never_reads_a_replica(account, other_database, settings):
    Account.objects.using("other").create(pk=account.pk, balance=-1)
    settings.DATABASE_ROUTERS = [ReadsFromReplica()]
    store(5)
    with distlock(account, refresh=True):
        assert account.balance == 5


@ON_ONE
def test_a_deleted_row_raises_and_frees_the_lock(account):
    Account.objects.all().delete()
    with pytest.raises(Account.DoesNotExist), distlock(account, atomic=True, refresh=True):
        pass
    assert not distlock(account).locked()
    assert transaction.get_autocommit()


@ON_ONE
def test_an_instance_in_a_template_is_refreshed(account):
    store(5)
    assert distlock("pay:{one}", refresh=True)(lambda one: one.balance)(account) == 5
    with pytest.raises(TypeError, match="names none"):
        distlock("pay:{one.pk}", refresh=True)(lambda one: None)(account)
