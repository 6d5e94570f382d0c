"""Locks in views that use the database."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from django_distlock import distlock
from tests.support.databases import use_database
from tests.support.holders import wait_for_waiters
from tests.transactions.steps import ON_ONE, balance, store

pytestmark = [pytest.mark.urls(__name__), ON_ONE, pytest.mark.oldest]


def two_steps(request, writes):
    with distlock("first"):
        store(1) if writes else balance()
    with distlock("second", wait=0):
        return HttpResponse()


@transaction.non_atomic_requests
def queue_outside(request):
    balance()  # As authentication would, this takes a connection from the pool.
    connection.close()
    with distlock("hot", atomic=True, wait=None):
        store(balance() + 1)
    return HttpResponse()


urlpatterns = [
    path("two/<int:writes>", two_steps),
    path("queue", queue_outside),
    path("unrelated", lambda request: HttpResponse(str(balance()))),
]


@pytest.fixture
def second_is_busy():
    lease = distlock("second").acquire()
    yield
    lease.release()


@pytest.mark.parametrize("asgi", [False, True])
def test_a_commit_in_an_earlier_block_invites_no_retry(
    account, client, async_client, second_is_busy, asgi
):
    get = async_to_sync(async_client.get) if asgi else client.get
    response = get("/two/1")
    assert (response.json()["error"], response.get("Retry-After")) == ("partly_done", None)
    response = get("/two/0")
    assert (response.json()["error"], response.get("Retry-After")) == ("lock_busy", "1")


def test_a_request_that_is_rolled_back_whole_may_be_retried(
    account, database, client, second_is_busy
):
    with use_database(database.settings | {"ATOMIC_REQUESTS": True}):
        assert client.get("/two/1").json()["error"] == "lock_busy"
        assert balance() == 0


def test_waiters_outside_the_transaction_leave_the_pool_to_others(account, database):
    def visit(url):
        try:
            return Client().get(url).text
        finally:
            connection.close()

    pool = {"pool": {"min_size": 1, "max_size": 2, "timeout": 10}}
    with use_database(database.settings | {"ATOMIC_REQUESTS": True, "OPTIONS": pool}) as pooled:
        lease = distlock("hot").acquire()
        try:
            with ThreadPoolExecutor(6) as threads:
                visits = [threads.submit(visit, "/queue") for _ in range(6)]
                try:
                    wait_for_waiters("hot", 6)
                    assert visit("/unrelated") == "0"
                finally:
                    lease.release()
            assert [each.result() for each in visits] == [""] * 6
            assert visit("/unrelated") == "6"
        finally:
            pooled.close_pool()
