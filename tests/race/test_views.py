"""Callers that are requests, through the test client."""

import pytest
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from django_distlock import LockLost, distlock
from django_distlock.testing import race
from tests.project.models import Account
from tests.race.helpers import balances, deposit, only_on, story

pytestmark = [pytest.mark.oldest, pytest.mark.urls(__name__), only_on("postgresql")]


def reads_first(request):
    account = Account.objects.get()
    with distlock(account):
        account.balance += 10
        account.save()
    return HttpResponse()


@distlock("account", atomic=True)
def locks_first(request):
    deposit()
    return HttpResponse()


async def awaits(request):
    account = await Account.objects.aget()
    account.balance += 10
    await account.asave()
    return HttpResponse()


urlpatterns = [path(view.__name__, view) for view in (reads_first, locks_first, awaits)]


@pytest.fixture(autouse=True)
def _account(database):
    Account.objects.create(pk=1)


def clicks(view):
    return [lambda: Client().post(f"/{view.__name__}")] * 2


def each_200_is_stored(results):
    answered = [each for each in results if not isinstance(each, LockLost)]
    assert balances() == [10 * sum(each.status_code == 200 for each in answered)]


def test_under_atomic_requests():
    connection.settings_dict["ATOMIC_REQUESTS"] = True
    told = story(*clicks(reads_first), check=each_200_is_stored)
    assert f"test_views.py:{reads_first.__code__.co_firstlineno + 1}]" in told
    assert "B  COMMIT" in told
    race(*clicks(locks_first), check=each_200_is_stored, pauses=True, switches=1)


def test_one_clients_exception_is_not_the_others(settings):
    settings.MIDDLEWARE = []
    order = {"order": "A3 pause B2", "pauses": True}
    seen = []
    race(*clicks(locks_first), check=seen.extend, **order)
    assert [type(each) for each in seen] == [LockLost, HttpResponse]


def test_an_async_view():
    told = story(*clicks(awaits), check=each_200_is_stored)
    assert "The check failed" in told
    assert f"test_views.py:{awaits.__code__.co_firstlineno + 1}]" in told
