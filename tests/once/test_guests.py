"""A guest stays the same caller while their cookies change."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.db import connections
from django.test import Client

from django_distlock import held_locks
from tests.once.views import gate
from tests.project.models import Account
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("urls")


@pytest.fixture(params=["db", "cached_db", "signed_cookies"])
def engine(request, db, settings):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{request.param}"


def guest(*steps):
    client = Client()
    for step in steps:
        browse(client, step)
    return client


def browse(client, change):
    if change == "expire":
        client.cookies["sessionid"] = "gone" * 8
    else:
        client.get("/browse/", headers={"Change": change})


def pay(client, change="", outcome="201"):
    headers = {"Change": change, "Outcome": outcome}
    response = client.post("/session/", {"idempotency_key": "k"}, headers=headers)
    for name in [name for name, cookie in client.cookies.items() if not cookie.value]:
        del client.cookies[name]  # As a browser does.
    return response


@pytest.mark.parametrize("before", [(), ("csrf",), ("csrf", "write"), ("expire",)], ids=str)
@pytest.mark.parametrize("change", ["write", "cycle", "login", "logout", "csrf"])
def test_a_repeat_replays_with_the_old_cookies_or_the_new(engine, before, change):
    client, twin = guest(*before), Client()
    twin.cookies.load({name: cookie.value for name, cookie in client.cookies.items()})
    first = pay(client, change)
    assert pay(client, change).json() == pay(twin, change).json() == first.json()
    assert pay(guest("csrf"), change).json() != first.json()
    assert Account.objects.count() == 2


@pytest.mark.parametrize("before", [("csrf",), ("write",)], ids=str)
def test_another_page_may_write_to_the_session_in_between(engine, before):
    client = guest(*before)
    first = pay(client)
    browse(client, "write")
    assert pay(client).json() == first.json()


def test_the_csrf_token_may_start_the_session(db, settings):
    settings.CSRF_USE_SESSIONS = True
    client = Client()
    assert pay(client, "csrf").json() == pay(client, "csrf").json()


def test_a_user_whom_the_view_logs_out_gets_the_replay(engine):
    client = guest("login")
    assert pay(client, "logout").json() == pay(client, "logout").json()


def test_logging_in_leaves_the_users_own_record_alone(db):
    ann = guest("login")
    hers, guests = pay(ann), pay(guest("csrf"), "login")
    assert pay(ann).json() == hers.json() != guests.json()


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_repeat_waits_though_another_tab_has_started_a_session(database):
    def pay_in_thread(client):
        try:
            return pay(client).json()
        finally:
            connections.close_all()

    client, later = guest("csrf"), guest("write")
    later.cookies["csrftoken"] = client.cookies["csrftoken"].value
    gate.clear()
    with ThreadPoolExecutor(2) as pool:
        try:
            first = pool.submit(pay_in_thread, client)
            wait_until(held_locks)
            again = pool.submit(pay_in_thread, later)
            wait_until(lambda: any(held.waiters for held in held_locks()))
        finally:
            gate.set()
    assert first.result() == again.result()


@pytest.mark.parametrize("outcome", ["422", "404"])
@pytest.mark.parametrize("change", ["create", "cycle"])
def test_a_refusal_keeps_its_status_and_its_new_session(engine, change, outcome):
    client = guest() if change == "create" else guest("write")
    assert pay(client, change, outcome).status_code == int(outcome)
    assert (client.session["visits"], Account.objects.count()) == (1, 0)


def test_a_logout_outlives_a_refusal(db):
    client = guest("login")
    session = client.session
    assert pay(client, "logout", "403").status_code == 403
    assert not session.exists(session.session_key)


def test_a_login_outlives_a_refusal_only_if_its_user_does(engine):
    client = guest()
    assert pay(client, "login", "402").status_code == 402
    assert "_auth_user_id" not in client.session
    ann = User.objects.create(username="ann")
    assert pay(client, "login", "402").status_code == 402
    assert client.session["_auth_user_id"] == str(ann.pk)
