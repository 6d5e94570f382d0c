from datetime import UTC, datetime

import pytest
from django.db import DatabaseError, connection, transaction
from django.test import Client

from django_distlock import LockLost
from django_distlock.models import OnceRecord
from django_distlock.once import once
from django_distlock.once._records import Record, Rules, digest_of
from django_distlock.testing import race
from tests.project.models import Account, Job
from tests.race.helpers import SWITCHES, balances, deposit, on_servers, only_on

pytestmark = pytest.mark.usefixtures("database", "locks")

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@once("open")
def open_account():
    return Account.objects.create().pk


def open_in_a_transaction():
    with transaction.atomic():
        return open_account()


@pytest.mark.parametrize(
    ("caller", "has_expired"), [(open_account, True), (open_in_a_transaction, False)]
)
def test_once(caller, has_expired):
    def check(results):
        stored = list(Account.objects.values_list("pk", flat=True))
        assert {each for each in results if not isinstance(each, LockLost)} == set(stored)
        assert len(stored) == 1
        assert all(each.rolled_back for each in results if isinstance(each, LockLost))

    if has_expired:
        open_account()
        Account.objects.all().delete()
        OnceRecord.objects.update(expires_at=LONG_AGO)
    race(caller, caller, check=check, pauses=True, switches=SWITCHES)


@only_on("postgresql")
@pytest.mark.urls("tests.once.views")
def test_idempotent():
    def post():
        return Client().post("/plain/", headers={"Idempotency-Key": "k", "X-API-Key": "ann"})

    def check(responses):
        accepted = [each for each in responses if each.status_code == 201]
        assert {each.json()["account"] for each in accepted} == {Account.objects.get().pk}
        assert sum("Idempotent-Replayed" not in each for each in accepted) == 1
        assert all("Retry-After" in each for each in responses if each not in accepted)

    race(post, post, check=check, pauses=True, switches=SWITCHES)


def rival(row):
    with transaction.atomic():
        Job.objects.bulk_create(Job() for _ in range(20))  # InnoDB ends the lighter one.
        OnceRecord.objects.filter(pk=row["digest"]).delete()
        OnceRecord.objects.create(**row)
        deposit()


def deposit_once():
    record = Record("once", "key", Rules(60, None, None))
    record.copy_to(["copy"])
    with pytest.raises((LockLost, DatabaseError)) as lost:
        record.read_or_run(lambda: deposit() or "1", "here")
    return lost.value


def expired_row(key):
    return {"digest": digest_of("", "once", key), "result": "0", "expires_at": LONG_AGO}


@on_servers
@pytest.mark.parametrize(
    ("contested", "has_expired"), [("key", False), ("key", True), ("copy", False), ("copy", True)]
)
def test_a_deadlock_over_a_record_is_a_lost_lock(contested, has_expired):
    """Whether it meets the rival on inserting its record or a copy, or on deleting an old one."""
    Account.objects.create(pk=1)
    row = expired_row(contested)
    if has_expired:
        OnceRecord.objects.create(**row)

    def check(results):
        assert results[1].rolled_back
        assert "deadlock" in str(results[1].__cause__).lower()
        assert balances() == [10]

    # The work has updated the account, the rival has the record, and each wants the other's.
    stamp = 2 if connection.vendor == "mysql" else 1
    race(lambda: rival(row), deposit_once, check=check, order=f"B{stamp + 5} A5")


@only_on("mariadb")
def test_a_deadlock_that_undoes_an_outer_transaction_is_no_mere_lost_lock():
    """A caller that handles `LockLost` would go on as if its earlier writes were still there."""
    Account.objects.create(pk=1)

    def outer():
        with transaction.atomic():
            Account.objects.create(pk=2)
            error = deposit_once()
            with pytest.raises(transaction.TransactionManagementError):
                Account.objects.create(pk=3)
        return error

    def check(results):
        assert isinstance(results[1], DatabaseError)
        assert "deadlock" in str(results[1]).lower()
        assert balances() == [10]

    race(lambda: rival(expired_row("key")), outer, check=check, order="B8 A5")
