"""A user's tests, in a project whose locks are in its database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.db import connection
from django.test import TestCase, TransactionTestCase

from django_distlock import LockBusy, LockError, distlock, held_locks
from tests.project.models import Account
from tests.support.waiting import wait_until

FORGOTTEN = []


def deposit(account):
    with distlock(account, atomic=True, refresh=True):
        account.balance += 1
        account.save()


class TestInATransaction(TestCase):
    def test_a_lock_is_freed_though_the_test_never_commits(self):
        deposit(account := Account.objects.create())
        assert (Account.objects.get().balance, distlock(account).locked()) == (1, False)

    def test_a_lock_excludes_and_adds_no_query(self):
        with self.assertNumQueries(0), distlock("report"), ThreadPoolExecutor() as pool:
            rival = pool.submit(distlock("report", wait=0).acquire)
            assert isinstance(rival.exception(), LockBusy)


class TestWithCommits(TransactionTestCase):
    def test_threads_take_turns(self):
        def visit(pk):
            deposit(Account(pk=pk))
            connection.close()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(visit, [Account.objects.create().pk] * 8))
        assert Account.objects.get().balance == 8

    def test_which_leaves_holders_and_waiters_behind(self):
        """They go on renewing and checking in while the runner drops the database."""

        def come_and_go():
            while True:
                with suppress(LockError), distlock("forgotten", wait=None):
                    pass

        FORGOTTEN.append(distlock("forgotten").acquire())
        threading.Thread(target=come_and_go, daemon=True).start()
        wait_until(lambda: held_locks("forgotten")[0].waiters)
