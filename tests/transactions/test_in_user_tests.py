"""Inside a `TestCase`, whose own transaction never commits, locks act as in production."""

from contextlib import suppress

import pytest
from django.db import transaction
from django.test import TestCase

from django_distlock import distlock, force_release
from tests.project.models import Account
from tests.support.holders import is_free
from tests.transactions.steps import balance, loss_from, store

pytestmark = pytest.mark.oldest


def check_locks_free_as_in_production():
    Account.objects.create()
    for options in ({}, {"atomic": True}):
        with distlock("account", **options):
            store(1)
        assert is_free("account")

        for savepoint in (True, False):
            with transaction.atomic(savepoint=savepoint):
                with transaction.atomic(), distlock("account", **options):
                    pass
                assert not is_free("account")
            assert is_free("account")

        with suppress(KeyError), transaction.atomic(), distlock("account", **options):
            raise KeyError
        assert is_free("account")

    def lose_after_the_block():
        with transaction.atomic():
            with distlock("account"):
                store(2)
            force_release("account")

    def lose_in_the_fence():
        with distlock("account", atomic=True):
            store(3)
            force_release("account")

    for work in (lose_after_the_block, lose_in_the_fence):
        assert loss_from(work).rolled_back
        assert balance() == 1


def test_in_a_testcase(database):
    class UsersTest(TestCase):
        def runTest(self):
            check_locks_free_as_in_production()

    UsersTest.setUpClass()
    try:
        UsersTest().debug()
    finally:
        UsersTest.tearDownClass()
        UsersTest.doClassCleanups()
    assert not Account.objects.exists()


@pytest.mark.django_db
def test_with_the_db_fixture():
    check_locks_free_as_in_production()
