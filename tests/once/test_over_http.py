"""Simultaneous repeats, sent to a real server while the first is kept inside its view."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.contrib.auth.models import User
from django.db import connections

from django_distlock import held_locks
from tests.once.views import gate
from tests.operations.live_site import live_site
from tests.project.models import Account, Token
from tests.support.waiting import PATIENCE, wait_until

REPEATS = 6

pytestmark = [
    pytest.mark.parametrize(
        ("database", "atomic_requests"),
        [("sqlite", False), ("postgresql", False), ("postgresql", True), ("mariadb", True)],
        indirect=["database"],
    ),
    pytest.mark.oldest,
    pytest.mark.slow,
]


@pytest.fixture
def http(database, atomic_requests, urls):
    connections.settings["default"]["ATOMIC_REQUESTS"] = atomic_requests
    options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
    with live_site() as url, httpx.Client(base_url=url, **options) as client:
        yield client


@pytest.fixture
def pool():
    gate.clear()
    with ThreadPoolExecutor(REPEATS) as threads:
        yield threads
        gate.set()


def check_one_runs_and_the_rest_replay(pool, send):
    calls = [pool.submit(send) for _ in range(REPEATS)]
    wait_until(lambda: [held.waiters for held in held_locks()] == [REPEATS - 1])
    gate.set()
    answers = [call.result().raise_for_status() for call in calls]
    assert len({(answer.status_code, answer.content) for answer in answers}) == 1
    assert sum("Idempotent-Replayed" in answer.headers for answer in answers) == REPEATS - 1
    assert Account.objects.count() == 1
    return answers[0]


def test_a_form(http, pool):
    fields = dict(re.findall(r'name="(\w+)" value="([^"]+)"', http.get("/form/").text))
    answer = check_one_runs_and_the_rest_replay(pool, lambda: http.post("/form/", data=fields))
    assert f"<p>{Account.objects.get().pk}</p>" in answer.text


def test_rest_framework_with_a_token(http, pool):
    token = Token.objects.create(user=User.objects.create(username="ann"))
    headers = {"Authorization": f"Token {token.key}", "Idempotency-Key": '"8e03978e"'}
    answer = check_one_runs_and_the_rest_replay(
        pool, lambda: http.post("/api/accounts/", json={"balance": 5}, headers=headers)
    )
    assert answer.json() == {"id": Account.objects.get().pk, "balance": 5}


def test_past_wait_a_repeat_gets_409(http, pool):
    headers = {"Idempotency-Key": "k", "X-CSRFToken": "a" * 32, "Cookie": f"csrftoken={'a' * 32}"}
    first = pool.submit(http.post, "/impatient/", headers=headers)
    (holder,) = wait_until(held_locks)
    busy = http.post("/impatient/", headers=headers)
    gate.set()
    assert holder.note == "POST /impatient/"
    assert (busy.status_code, busy.json()["error"]) == (409, "idempotency_key_in_use")
    assert busy.headers["Retry-After"] == "1"
    assert first.result().status_code == 201
