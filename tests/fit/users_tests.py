"""A user's tests, each of which holds its own row 1 until the other does too."""

from pathlib import Path

from django.test import TestCase

from django_distlock import distlock
from tests.project.models import Account
from tests.support.waiting import wait_until

distlock("at import").locked()  # Before the process has its database.


class Meeting:
    def test_its_own_row(self):
        with distlock(Account.objects.create(pk=1), wait=0, atomic=True):
            Path(f"{type(self).__name__}.inside").touch()
            wait_until(lambda: len(list(Path().glob("*.inside"))) == 2)


class TestOne(Meeting, TestCase):
    pass


class TestOther(Meeting, TestCase):
    pass
