import os
import re

import pytest

from django_distlock.testing import race
from tests.project.models import Account

# For the races of our own features. Each further switch takes about ten times as long.
SWITCHES = int(os.environ.get("RACE_SWITCHES", "1"))


def only_on(*names):
    return pytest.mark.parametrize("database", names, indirect=True)


on_servers = only_on("postgresql", "mariadb")


def balances(using="default"):
    return list(Account.objects.using(using).order_by("pk").values_list("balance", flat=True))


def deposit(pk=1):
    account = Account.objects.get(pk=pk)
    account.balance += 10
    account.save()


def every_deposit_counts(results):
    """Apart from those that were refused, and say that they were undone."""
    due = 10 * sum(not getattr(each, "rolled_back", False) for each in results)
    assert sum(balances()) == due, f"{sum(balances())} is stored, and not {due}."


def story(*callers, **options):
    with pytest.raises(AssertionError) as caught:
        race(*callers, **options)
    return str(caught.value)


def steps(story):
    """Each step's caller and first word."""
    return " ".join(map(":".join, re.findall(r"^ *\d+\. (\w)  (\w+)", story, re.MULTILINE)))


def order_in(story):
    return re.search(r'order="(.*)"', story)[1]
