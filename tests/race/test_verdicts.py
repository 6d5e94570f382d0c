"""Small programs, right and wrong, on each database."""

from contextlib import suppress

import pytest
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.models import F, Sum

from django_distlock import LockBusy, LockLost, distlock
from django_distlock.testing import race
from tests.project.models import Account, Coupon, Job
from tests.race.helpers import (
    balances,
    deposit,
    every_deposit_counts,
    on_servers,
    only_on,
    order_in,
    steps,
    story,
)

ROW = Account(pk=1)


@pytest.fixture(autouse=True)
def _accounts(database):
    Account.objects.bulk_create([Account(pk=1), Account(pk=2)])
    yield
    assert balances() == [0, 0]


def read_before_the_lock():
    account = Account.objects.get(pk=1)
    with distlock(account, atomic=True):
        account.balance += 10
        account.save()


def write_after_the_lock():
    with distlock(ROW):
        account = Account.objects.get(pk=1)
    account.balance += 10
    account.save()


def readers_lock():
    with distlock(ROW, shared=True):
        deposit()


def lock_with_room_for_two():
    with distlock("accounts", limit=2):
        deposit()


def transaction_alone():
    with transaction.atomic():
        deposit()


def lock_freed_before_the_commit():
    with transaction.atomic(), distlock(ROW, until_commit=False):
        deposit()


def plain_lock():
    with distlock(ROW):
        deposit()


def plain_lock_in_a_transaction():
    with transaction.atomic(), distlock(ROW):
        deposit()


def fenced():
    with distlock(ROW, atomic=True):
        deposit()


def fenced_in_a_transaction():
    with transaction.atomic():
        fenced()


def refreshed():
    account = Account.objects.get(pk=1)
    with distlock(account, atomic=True, refresh=True):
        account.balance += 10
        account.save()


def f_expression(pk=1):
    Account.objects.filter(pk=pk).update(balance=F("balance") + 10)


def select_for_update():
    with transaction.atomic():
        account = Account.objects.select_for_update().get(pk=1)
        account.balance += 10
        account.save()


def compare_and_swap():
    while True:
        seen = Account.objects.get(pk=1).balance
        if Account.objects.filter(pk=1, balance=seen).update(balance=seen + 10):
            return


@pytest.mark.parametrize(
    "program",
    [deposit, read_before_the_lock, write_after_the_lock, readers_lock, lock_with_room_for_two],
)
def test_a_lost_update_is_found_and_can_be_replayed(program):
    told = story(program, program, check=every_deposit_counts)
    assert told.startswith("The check failed with AssertionError: 10 is stored, and not 20.")
    assert story(program, program, check=every_deposit_counts, order=order_in(told)) == told


@pytest.mark.parametrize("program", [transaction_alone, lock_freed_before_the_commit])
def test_what_only_sqlites_one_writer_makes_safe(program):
    if connection.vendor == "sqlite":
        race(program, program, check=every_deposit_counts)
    else:
        assert "The check failed" in story(program, program, check=every_deposit_counts)


@pytest.mark.parametrize(
    "program",
    [
        *(plain_lock, plain_lock_in_a_transaction, fenced, refreshed),
        *(f_expression, select_for_update, compare_and_swap),
    ],
)
def test_a_safe_deposit_passes(program):
    assert race(program, program, check=every_deposit_counts, switches=1) > 1


def test_one_writer_that_skips_the_lock_is_enough():
    story(fenced, deposit, check=every_deposit_counts)


@pytest.mark.oldest
def test_a_pause_breaks_a_plain_lock():
    told = story(plain_lock, plain_lock, check=every_deposit_counts, pauses=True)
    assert steps(told) == "A:takes A:SELECT A:is B:takes B:SELECT B:UPDATE B:frees A:UPDATE A:frees"
    assert "A  is paused until it loses the lock project.account:<1>" in told
    replay = {"check": every_deposit_counts, "order": order_in(told), "pauses": True}
    assert story(plain_lock, plain_lock, **replay) == told


@pytest.mark.parametrize("program", [fenced, fenced_in_a_transaction])
def test_the_fence_outlasts_any_pause(program):
    lost = set()

    def check(results):
        every_deposit_counts(results)
        lost.update(n for n, result in enumerate(results) if isinstance(result, LockLost))

    race(program, program, check=check, pauses=True, switches=1)
    assert lost == {0, 1}


@only_on("postgresql")
def test_a_stale_holder_that_meets_its_successors_row_has_lost_its_lock():
    def create():
        with distlock("coupon", atomic=True):
            if not Coupon.objects.exists():
                Coupon.objects.create(code="a")

    def check(results):
        assert all(each is None or each.rolled_back for each in results)
        causes.update(type(each.__cause__) for each in results if each)

    causes = set()
    race(create, create, check=check, pauses=True, switches=1)
    assert IntegrityError in causes


@only_on("postgresql")
def test_a_stored_procedure_is_a_step():
    def through_a_procedure():
        balance = Account.objects.get(pk=1).balance
        connection.cursor().callproc("put", [balance + 10])

    update = "UPDATE project_account SET balance = $1 WHERE id = 1"
    with connection.cursor() as cursor:
        cursor.execute(
            f"CREATE OR REPLACE FUNCTION put(int) RETURNS void AS '{update}' LANGUAGE sql"
        )
    assert "B  CALL put" in story(*[through_a_procedure] * 2, check=every_deposit_counts)


def test_a_check_before_the_lock():
    def hire():
        if not Job.objects.exists():
            with distlock("jobs", atomic=True):
                Job.objects.create()

    told = story(hire, hire, check=lambda results: Job.objects.count() == 1)
    assert steps(told).startswith("A:SELECT B:SELECT B:takes")


def test_workers_that_lock_their_own_rows_break_a_rule_over_both():
    def draw(pk, *names):
        with distlock(*names):
            if Account.objects.aggregate(all=Sum("balance"))["all"] == 0:
                deposit(pk)

    rule = {"check": lambda results: sum(balances()) == 10}
    first, second = Account(pk=1), Account(pk=2)
    told = story(lambda: draw(1, first), lambda: draw(2, second), **rule)
    assert "A  takes the lock project.account:<1>" in told
    assert "B  takes the lock project.account:<2>" in told
    race(lambda: draw(1, first, second), lambda: draw(2, second, first), **rule)


def test_a_unique_key_needs_its_error_caught():
    def create():
        if not Coupon.objects.exists():
            Coupon.objects.create(code="a")

    def get_or_create():
        return Coupon.objects.get_or_create(code="a")[1]

    with pytest.raises(AssertionError, match="Caller A raised IntegrityError") as caught:
        race(create, create, check=print)
    assert isinstance(caught.value.__cause__, IntegrityError)
    assert str(caught.value).count("(fails)") == 1
    race(get_or_create, get_or_create, check=lambda made: sorted(made) == [False, True])


def test_locks_in_opposite_orders_are_stuck():
    def nest(outer, inner):
        with distlock(outer), distlock(inner):
            deposit()

    told = story(lambda: nest("a", "b"), lambda: nest("b", "a"), check=every_deposit_counts)
    assert told.startswith("Deadlock: all the callers that are left are stuck (A, B).")
    assert steps(told) == "A:takes B:takes B:waits A:waits"


@pytest.mark.oldest
def test_a_row_and_a_lock_in_opposite_orders_are_stuck():
    def row_first():
        with transaction.atomic():
            f_expression()
            with distlock("a"):
                pass

    def lock_first():
        with distlock("a"):
            f_expression()

    told = story(row_first, lock_first, check=every_deposit_counts)
    assert "are stuck" in told
    assert "(has to wait)" in told


@on_servers
@pytest.mark.oldest
def test_rows_in_opposite_orders_deadlock_unless_it_is_retried():
    def both(*keys):
        with transaction.atomic():
            for pk in keys:
                f_expression(pk)

    def retried(*keys):
        with suppress(OperationalError):
            return both(*keys)
        both(*keys)

    rule = {"check": lambda results: balances() == [20, 20]}
    told = story(lambda: both(1, 2), lambda: both(2, 1), **rule)
    assert "raised OperationalError" in told
    assert "deadlock" in told.lower()
    race(lambda: retried(1, 2), lambda: retried(2, 1), **rule, switches=1)


def test_a_caller_that_does_not_wait_is_refused():
    def hurried():
        with distlock(ROW, wait=0):
            deposit()

    told = story(hurried, hurried, check=every_deposit_counts)
    assert told.startswith("Caller B raised LockBusy: Lock 'project.account:<1>' is busy.")


@only_on("sqlite")
@pytest.mark.parametrize(("wait", "total"), [(5, 10), (120, 20), (None, 20)])
def test_time_passes_when_all_wait_for_it(wait, total):
    def hourly():
        with suppress(LockBusy), distlock("digest", cooldown=60, wait=wait):
            deposit()

    race(hourly, hourly, check=lambda results: balances() == [total, 0])


@only_on("sqlite")
def test_a_rate_spaces_callers_and_is_no_lock():
    def paced(rate):
        with distlock("supplier", rate=rate, wait=None):
            deposit()

    race(*[lambda: paced("1/m")] * 2, check=every_deposit_counts)
    story(*[lambda: paced("2/m")] * 2, check=every_deposit_counts)


@only_on("sqlite")
def test_three_callers_queue_for_a_lock():
    assert race(*[plain_lock] * 3, check=every_deposit_counts, switches=1) > 6


@only_on("postgresql")
def test_three_callers_queue_for_a_row():
    assert race(*[select_for_update] * 3, check=every_deposit_counts, switches=1) > 6
