import sys
from contextlib import nullcontext, suppress
from dataclasses import make_dataclass
from datetime import date, timedelta
from decimal import Decimal
from io import StringIO
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.test import TestCase
from django.utils.translation import gettext_lazy

from django_distlock import LockBusy, LockError, LockLost, distlock, force_release, held_locks
from django_distlock.management import _pruning as pruning
from django_distlock.models import OnceRecord
from django_distlock.once import _records, once
from tests.project.models import Account
from tests.support.holders import wait_for_waiters
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until

pytestmark = pytest.mark.oldest

on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


@once("open:{event[id]}", wait=None)
def open_account(event, then=lambda: None):
    account = Account.objects.create(balance=event.get("amount", 0))
    then()
    return {"account": account.pk, "pair": (1, 2), 3: "\0\ud800"}


def wait_for_parent():
    tell()
    hear()


def open_slowly():
    return open_account({"id": 1}, wait_for_parent)


def open_in_a_transaction():
    with transaction.atomic():
        result = open_account({"id": 1})
        wait_for_parent()
    return result


def open_at_once():
    return open_account({"id": 1})


def test_every_caller_gets_the_first_result_as_json_gives_it_back(database):
    first = open_account({"id": "a", "amount": 1})
    assert first == {"account": Account.objects.get().pk, "pair": [1, 2], "3": "\0\ud800"}
    assert list(open_account({"id": "a", "amount": 2}).items()) == list(first.items())
    assert open_account({"id": "A"}) != first
    assert Account.objects.count() == 2


@pytest.mark.parametrize("first_caller", [open_slowly, open_in_a_transaction])
def test_a_caller_that_waited_gets_the_stored_result(database, spawn, first_caller):
    first = spawn(first_caller)
    first.hear()
    second = spawn(open_at_once)
    wait_for_waiters("once:open:1", 1)
    first.tell()
    assert first.result() == second.result()
    assert Account.objects.count() == 1


@on_servers
def test_a_caller_that_was_overtaken_stores_nothing(database, spawn):
    stale = spawn(open_slowly)
    stale.hear()
    force_release("once:open:1")
    result = open_at_once()
    stale.tell()
    with pytest.raises(LockLost) as lost:
        stale.result()
    assert lost.value.rolled_back
    assert Account.objects.get().pk == result["account"]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_past_wait_it_is_busy(database, spawn):
    spawn(open_slowly).hear()
    with pytest.raises(LockBusy):
        once("open:1", wait=0)(pytest.fail)()


def test_a_repeat_needs_no_lock(db, locks_are_down):
    result = open_at_once()
    locks_are_down()
    assert open_at_once() == result


def test_an_exception_or_a_rollback_stores_nothing(database):
    with pytest.raises(ZeroDivisionError):
        open_account({"id": 1}, lambda: 1 / 0)
    open_account({"id": 1}, lambda: transaction.set_rollback(True))
    with transaction.atomic():
        assert open_at_once() == open_at_once()
        transaction.set_rollback(True)
    assert not Account.objects.exists()
    assert open_at_once()["account"] == Account.objects.get().pk


@pytest.mark.parametrize("result", [Decimal(1), {1}, float("nan"), Account()])
def test_a_result_that_json_cannot_carry_rolls_back(db, result):
    @once("bad")
    def work():
        Account.objects.create()
        return result

    with pytest.raises(TypeError, match="JSON cannot carry"):
        work()
    assert (Account.objects.count(), OnceRecord.objects.count()) == (0, 0)


def test_none_is_a_result_and_the_key_alone_is_the_identity(db):
    assert once("job:{n}")(lambda n: None)(7) is None
    assert once(key=lambda number: f"job:{number}")(lambda number: "renamed")(7) is None


@pytest.mark.parametrize("create", [Account.objects.create, lambda pk: add_in_bulk(pk)])
def test_a_caught_error_that_spoils_the_transaction_is_no_success(database, create):
    @once("twice")
    def work(block):
        with transaction.atomic():
            transaction.set_rollback(True)  # This one is meant, but only for its own block.
        Account.objects.create(pk=1)
        with suppress(IntegrityError), block:
            create(pk=1)
        return "done"

    with pytest.raises(transaction.TransactionManagementError, match="of its own"):
        work(nullcontext())
    assert not Account.objects.exists()
    assert (work(transaction.atomic()), Account.objects.count()) == ("done", 1)


def add_in_bulk(pk):
    Account.objects.bulk_create([Account(pk=pk + 1), Account(pk=pk)], batch_size=1)


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_result_too_long_for_mysql_is_refused(database):
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@max_allowed_packet")
        (packet,) = cursor.fetchone()
    work = once("long")(lambda result: Account.objects.create() and result)
    for result in ("x" * packet, '"' * (packet // 4)):  # JSON doubles a quote, and SQL again.
        with pytest.raises(ValueError, match="max_allowed_packet"):
            work(result)
    assert not Account.objects.exists()
    assert work(longest := "x" * (packet - 3000)) == work("") == longest


def test_two_functions_cannot_share_a_key(db):
    @once(key=lambda event: event["id"])
    def send_receipt(event):
        return "sent"

    @once(key=lambda event: event["id"])
    def ship(event):
        return "shipped"

    send_receipt({"id": "1"})
    with pytest.raises(LockError, match=r"ship did not run, because .*send_receipt has used"):
        ship({"id": "1"})
    assert (send_receipt({"id": "1"}), ship({"id": "2"})) == ("sent", "shipped")


@pytest.mark.parametrize(
    ("source", "is_another"),
    [
        ("@once('job')\ndef first(): ...", True),
        ("@once('job')\ndef renamed(): ...", False),
        ("def first(): ...", False),
        (None, False),
    ],
)
def test_a_records_function_is_sought_in_a_module_that_is_not_loaded(
    db, tmp_path, monkeypatch, source, is_another
):
    module, job = tmp_path.name, once("job")(lambda result: result)
    if source:
        (tmp_path / f"{module}.py").write_text(f"from django_distlock.once import once\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    job("stored")
    OnceRecord.objects.update(function=f"{module}:first")
    if is_another:
        with pytest.raises(LockError, match=f"{module}:first has used"):
            job("again")
    else:
        assert job("again") == "stored"
    sys.modules.pop(module, None)


Batch = make_dataclass("Batch", ["items"])


@pytest.mark.parametrize("decorator", [once, distlock])
@pytest.mark.parametrize(
    ("make_value", "cause"),
    [
        (lambda: {"a", "b"}, "a set"),
        (lambda: {"ids": [frozenset("ab")]}, "a set"),
        (lambda: Batch({"a"}), "a set"),
        (lambda: SimpleNamespace(ids={"a"}), "a set"),
        (lambda: Account.objects.all(), "a queryset"),
        (lambda: Account(pk=1).wallets, "a manager"),
        (lambda: [Account(pk=1)], "an instance inside"),
        (lambda: gettext_lazy("Yes"), "lazy text"),
        (lambda: (object(),), "memory address"),
        (lambda: (n for n in "ab"), "memory address"),
        (lambda: Account(pk=1).save, "a function"),
    ],
)
def test_a_field_whose_text_is_unsteady_is_refused(decorator, make_value, cause):
    with pytest.raises(ValueError, match=f"{cause}.*key="):
        decorator("merge:{value}")(lambda value: pytest.fail("ran"))(make_value())


def test_a_field_whose_text_is_steady_is_spelled_as_format_does(db):
    name = once("a:{value}")(lambda value: held_locks()[0].name)
    for value in ([1, "<f at 0x1f>"], {"a": (None, 1.5)}, Batch([1]), date(2030, 5, 1), Decimal(1)):
        assert name(value) == f"once:a:{value}"


def test_methods(db):
    class Handler:
        prefix = "a"

        @once("method:{self.prefix}:{account}")
        def handle(self, account, result):
            return result

        @once("class:{n}")
        @classmethod
        def make(cls, n):
            return cls.prefix

    assert [Handler().handle(Account(pk=1), result) for result in (1, 2)] == [1, 1]
    assert Handler.make(1) == "a"


def prune(*arguments):
    call_command("distlock", "prune", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def test_a_key_is_forgotten_after_keep_and_never_pruned_before(database, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    brief = once("brief:{n}", keep=0.01)(lambda n, result: result)
    kept = once("kept", keep=timedelta(minutes=5))(lambda result: result)
    kept("first")
    for n in range(3):
        brief(n, "first")
    wait_until(lambda: brief(2, "second") == "second")
    expired = OnceRecord.objects.filter(expires_at__lte=_records.DatabaseNow())
    wait_until(lambda: expired.count() == 3)
    assert prune("--older-than", "0").endswith("Deleted 3 once records.\n")
    assert kept("second") == "first"


@pytest.mark.django_db(databases=["default", "other"])
def test_using_names_the_database_of_the_work_and_the_record():
    @once("there", using="other")
    def work(divisor):
        return Account.objects.using("other").create().pk / divisor

    with pytest.raises(ZeroDivisionError):
        work(0)
    assert work(1) == work(2) == Account.objects.using("other").get().pk
    assert (OnceRecord.objects.count(), OnceRecord.objects.using("other").count()) == (0, 1)


@pytest.mark.parametrize("told_by", ["SCOPE", "django-tenants"])
def test_tenants_neither_share_a_record_nor_wait_for_each_other(db, settings, monkeypatch, told_by):
    tenants = ["a"]
    if told_by == "SCOPE":
        settings.DISTLOCK = getattr(settings, "DISTLOCK", {}) | {"SCOPE": lambda: tenants[-1]}
    else:
        monkeypatch.setattr(_records, "current_tenant", lambda: tenants[-1])

    @once("report")
    def report():
        if tenants == ["a"]:
            tenants.append("b")
            assert report() == "b"
            tenants.pop()
        else:
            assert len(held_locks()) == 2
        return tenants[-1]

    assert report() == "a"
    tenants.append("b")
    assert report() == "b"


def test_one_key_inside_itself_is_an_error(db):
    with pytest.raises(LockError, match="its own key"):
        open_account({"id": 1}, open_at_once)
    assert not Account.objects.exists()


class InAUsersTestCase(TestCase):
    def check(self):
        with self.captureOnCommitCallbacks() as callbacks:
            for _ in range(2):
                open_account({"id": 1}, lambda: transaction.on_commit(print))
        assert (Account.objects.count(), len(callbacks), held_locks()) == (1, 1, [])

    test_one_test = test_leaves_no_record_for_the_next = check


async def coroutine_function():
    pass


def generator_function():
    yield


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: once(print), "either a template"),
        (lambda: once(), "either a template"),
        (lambda: once("a", key=str), "either a template"),
        (lambda: once("{id}"), "start with literal text"),
        (lambda: once(""), "start with literal text"),
        (lambda: once("a:{id}")(lambda pk: None), "has no 'id'"),
        (lambda: once("a:{id}")(lambda id: None)(None), "is None"),
        (lambda: once("a:{id}")(lambda id: None)("x" * 1000), "too long"),
        (lambda: once(key=lambda: 7)(lambda: None)(), "must be text"),
        (lambda: once("a", keep=-1), "keep cannot be negative"),
        (lambda: once("a")(coroutine_function), "synchronous"),
        (lambda: once("a")(generator_function), "generator"),
    ],
)
def test_misuse_is_explained(misuse, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        misuse()
