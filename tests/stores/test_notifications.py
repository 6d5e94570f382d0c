"""Hand-offs on PostgreSQL: their messages, and how a release knows that a process listens."""

import queue
import uuid
from contextlib import closing

import pytest

from django_distlock import distlock, held_locks
from django_distlock._conf import get_config
from django_distlock._stores import open_store
from django_distlock._stores import operations as op
from django_distlock._stores.database import notifications
from tests.stores.test_conformance import LONG, request
from tests.stores.test_database import ask
from tests.support.databases import use_database
from tests.support.holders import hold_once_subscribed, wait_for_waiters
from tests.support.waiting import PATIENCE, wait_until

pytestmark = [pytest.mark.oldest, pytest.mark.parametrize("place", ["postgresql"])]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_hand_off_reaches_another_process_by_notify(store, process, names):
    heard, address = queue.SimpleQueue(), op.Address(process, direct=False)
    with closing(open_store(get_config())) as theirs, closing(store.session()) as asker:
        listener = theirs.listener(process, heard.put, lambda: None)
        listener.start()
        wait_until(lambda: listener.listening)
        for name in names:
            asker.run([request("first", name=name), request(name, name=name, address=address)])
        asker.run([op.Release(name, "first") for name in names])
        handoffs = {heard.get(timeout=PATIENCE)[:2] for _ in names}
        listener.stop()
    assert handoffs == {(held.name, held.token) for held in held_locks()}


def test_a_waiter_that_hears_of_an_offer_takes_it_up_before_it_enters(
    lock_database, spawn, monkeypatch
):
    monkeypatch.setattr(notifications, "IS_LIT", "%s IS NULL")  # As if it had not been listening.
    with distlock("a"):
        waiter = spawn(hold_once_subscribed, "a", ttl=600, wait=None)
        wait_for_waiters("a", 1)
    waiter.hear()
    assert [(held.pid, held.ttl) for held in held_locks()] == [(waiter.pid, 600)]


def test_a_listener_whose_connection_was_cut_gets_whole_leases_again(store, process):
    def beacons():
        key = notifications.beacon(process) % 2**32
        return ask(f"SELECT max(pid) FROM pg_locks WHERE locktype = 'advisory' AND objid = {key}")

    with closing(open_store(get_config())) as theirs, closing(store.session()) as asker:
        listener = theirs.listener(process, lambda handoff: None, lambda: None)
        listener.start()
        wait_until(lambda: listener.listening)
        ask(f"SELECT pg_terminate_backend({(first := beacons())})")
        wait_until(lambda: beacons() not in (first, None))
        asker.run([request("first"), request("second", address=op.Address(process, True))])
        asker.run([op.Release("a", "first")])
        listener.stop()
    assert [held.ttl for held in held_locks()] == [LONG]


def test_a_busy_listener_lights_its_beacon_once_an_old_connection_has_let_go(
    store, process, monkeypatch
):
    def is_lit_after_a_message():
        ask(f"SELECT pg_notify('{notifications._channel(process)}', 'owner 1 2')")
        return ask("SELECT " + notifications.IS_LIT % beacon)

    monkeypatch.setattr(notifications, "_PING_EVERY", 1)
    beacon, listener = notifications.beacon(process), store.listener(process, id, lambda: None)
    ask(f"SELECT pg_advisory_lock({beacon})")
    listener.start()
    wait_until(lambda: listener.listening)
    ask(f"SELECT pg_advisory_unlock({beacon})")
    wait_until(is_lit_after_a_message)
    listener.stop()


def test_a_user_who_may_take_no_advisory_lock_makes_offers(lock_database, spawn):
    functions = "FUNCTION pg_try_advisory_lock(bigint), pg_try_advisory_xact_lock_shared(bigint)"
    ask(f"CREATE USER {(user := f'locks_{uuid.uuid4().hex[:8]}')}")
    ask(f"GRANT SELECT, INSERT, UPDATE, DELETE ON django_distlock_lockrow TO {user}")
    ask(f"REVOKE EXECUTE ON {functions} FROM PUBLIC")
    try:
        with use_database(lock_database.settings | {"USER": user}):
            with distlock("a", ttl=600):
                waiter = spawn(hold_once_subscribed, "a", wait=None)
                wait_for_waiters("a", 1)
            assert [held.pid for held in held_locks()] == [waiter.pid]
            assert waiter.hear()
    finally:
        ask(f"GRANT EXECUTE ON {functions} TO PUBLIC")
