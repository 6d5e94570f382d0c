"""What is particular to locks in a database: its connections, its outages and its rows."""

import asyncio
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from io import StringIO

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import DatabaseError, connection, connections, transaction

from django_distlock import LockUnavailable, distlock, held_locks
from django_distlock._conf import get_config
from django_distlock._stores import open_store
from django_distlock._stores import operations as op
from django_distlock._stores.database import (
    DatabaseStore,
    guesses,
    rows,
    session,
    transitions,
)
from django_distlock._stores.database.connections import Connection
from django_distlock._stores.database.tables.base import IDLE, IDLE_OR_ABSENT
from tests.project.models import Account
from tests.stores.test_conformance import LONG, request
from tests.stores.test_same_answers import Clock
from tests.support.databases import use_database
from tests.support.holders import TTL, hold, is_free, pass_through, wait_for_waiters
from tests.support.processes import pause
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.oldest


def on(*places):
    return pytest.mark.parametrize("place", places)


def ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


@contextmanager
def through(port, server):
    with use_database(server.settings | {"PORT": port}):
        yield


def add_one_by_one(account, times):
    for _ in range(times):
        with distlock("counter", wait=None):  # No fence: only the store keeps them apart.
            balance = Account.objects.get(pk=account).balance
            Account.objects.filter(pk=account).update(balance=balance + 1)


def test_processes_exclude_each_other(lock_database, spawn):
    account = Account.objects.create()
    for child in [spawn(add_one_by_one, account.pk, 10) for _ in range(3)]:
        child.result()
    assert Account.objects.get().balance == 30


@on("postgresql", "mariadb", "sqlite")
def test_the_callers_transaction_neither_hides_nor_blocks_a_lease(lock_database, spawn):
    with transaction.atomic():
        Account.objects.create()  # On SQLite, this keeps every other writer out.
        lease = distlock("a", ttl=TTL).acquire()
        assert not spawn(is_free, "a").result()
        wait_until(lambda: (held := held_locks()[0]).held_for + held.expires_in > TTL + 0.1)
        transaction.set_rollback(True)
    assert not is_free("a")
    lease.release()


def pause_before_writing():
    store = session.Session._store

    def paused(*arguments):
        session.Session._store = store
        pause()
        store(*arguments)

    session.Session._store = paused
    return pass_through("a")[0]


@on("postgresql", "mariadb", "sqlite")
def test_a_client_paused_before_its_write_blocks_nobody_and_starts_again(lock_database, spawn):
    child = spawn(pause_before_writing)
    child.wait_paused()
    token, _ = pass_through("a")
    child.resume()
    assert child.result() > token


@on("postgresql", "mariadb", "sqlite")
def test_a_write_that_comes_too_late_is_not_stored(store):
    with closing(store.session()) as asker:
        now_us, _ = store._table.read(["key"], 5)
        change = asker._change("key", rows.Row(None, now_us), 0)
        assert list(store._table.write([change], (0, now_us - 1), 5)) == []
        assert list(store._table.write([change], (0, now_us + 10**8), 5)) == [change]


@on("postgresql", "mariadb", "sqlite")
def test_the_rows_of_unused_names_are_deleted(store, monkeypatch):
    names = [f"name:{number}" for number in range(120)]
    keys = [rows.lock_key(store._prefix, name) for name in [*names, "held"]]
    with closing(store.session()) as asker:
        asker.run([request("owner", name="held")])
        with monkeypatch.context() as patch:
            patch.setattr(rows.Row, "keep_until", lambda row, held_until: row.now_ms - 2)
            asker.run([op.Release(name, "owner") for name in names])
        assert asker.run([op.IsHeld("held")]) == [True]
    assert list(store._table.read(keys, 5)[1]) == keys[-1:]


def test_sweeping_keeps_up_with_a_stream_of_new_names():
    table = Clock()
    asker = DatabaseStore(table, "prefix").session()
    for number in range(3000):
        table.now += 10**6
        asker.run([request("owner", name=str(number), lease=1)])  # Each dies as the holder.
    assert len(table._rows) < 250  # Two minutes' worth, and what has come since the last sweep.


def test_a_row_is_kept_a_minute_past_its_leases_and_its_mark():
    row = rows.Row(None, 10**15)
    assert row.keep_until(0) > row.now_ms + 60_000
    assert row.keep_until(row.now_ms + 10**7) > row.now_ms + 10**7 + 60_000
    row.mark = ("finished", row.now_ms + 10**8)
    assert row.keep_until(0) > row.now_ms + 10**8 + 60_000


@on("postgresql", "mariadb", "sqlite")
def test_a_release_notices_a_wipe(store):
    with closing(store.session()) as asker:
        asker.run([request("second")])
        store._table.execute("DELETE FROM django_distlock_lockrow", [], 5)
        assert asker.run([op.Release("a", "second")]) == [False]


@on("postgresql", "pgbouncer", "mariadb", "sqlite")
def test_a_free_lock_costs_two_statements_whoever_had_it_last(store, monkeypatch):
    monkeypatch.setattr(guesses, "_MOST_LAG_US", PATIENCE * 10**6)  # The machine may be busy.
    with closing(open_store(get_config())) as theirs:
        token, _ = theirs.session().run([request("theirs"), op.Release("a", "theirs")])
    asker, statements, execute = store.session(), [], store._table.execute
    asker.run([op.IsHeld("b")])  # A process's first statement tells it the time.
    wait_until(lambda: store._table.guess_time() > token)
    monkeypatch.setattr(store._sweeper, "sweep_if_due", lambda timeout: None)
    monkeypatch.setattr(store._table, "execute", lambda *a: statements.append(a) or execute(*a))
    for name in ("a", "new", "a"):
        assert asker.run([request("ours", name=name, lease=10**5)])[0] > token
        assert asker.run([op.Release(name, "ours")]) == [True]
    assert len(statements) == 6


@on("postgresql", "mariadb", "sqlite")
@pytest.mark.parametrize("last_name", ["a", "b"])
class TestWrongGuesses:
    @pytest.fixture
    def pair(self, store, last_name):
        """Sessions of two processes. The first knows the time, and so guesses."""
        with closing(open_store(get_config())) as theirs:
            store.session().run([request("last", name=last_name), op.Release(last_name, "last")])
            yield store.session(), theirs.session()

    def test_a_held_name_is_not_taken(self, pair):
        pair[1].run([request("theirs")])
        assert pair[0].run([request("ours")])[0].holder.label == "theirs"

    def test_a_raised_token_is_not_forgotten(self, pair):
        raising = op.RaiseToken("a", "theirs", 3 * 10**15)
        _, raised, _ = pair[1].run([request("theirs"), raising, op.Release("a", "theirs")])
        assert pair[0].run([request("ours")])[0] > raised

    @pytest.mark.parametrize("error", [-10, 10])
    def test_a_wrong_time_dates_no_lease(self, pair, store, error):
        store._table._clock_ahead_us += error * 10**6
        (token,) = pair[0].run([request("ours")])
        assert -5 < token / 1e6 - time.time() < 0.01

    def test_a_wiped_row_is_made_again(self, pair, store):
        (first,), _ = (pair[0].run([each]) for each in (request("a"), op.Release("a", "a")))
        store._table.execute("DELETE FROM django_distlock_lockrow", [], 5)
        assert pair[0].run([request("ours")])[0] > first
        assert pair[1].run([request("theirs")])[0].holder.label == "ours"

    @pytest.mark.parametrize("guess", [IDLE, IDLE_OR_ABSENT])
    def test_a_grant_that_was_given_up_cannot_arrive_late(self, pair, store, guess):
        row = rows.Row(None, store._table.guess_time())
        transitions.acquire(row, request("ours"))
        late = pair[0]._change(rows.lock_key(store._prefix, "a"), row, guess)
        pair[1].run([request("theirs"), op.Release("a", "theirs"), op.Release("a", "ours")])
        late = late._replace(now_us=3 * 10**15)
        assert not list(store._table.write([late], (0, 3 * 10**15), 5))


@on("postgresql", "mariadb", "sqlite")
def test_a_batch_stores_all_but_the_rows_that_have_changed(store):
    asker, (now_us, _) = store.session(), store._table.read(["0"], 5)
    window, keys = (0, now_us + 10**9), list("01234")
    changes = [asker._change(key, rows.Row(None, now_us), 0) for key in keys]
    rival = asker._change("3", rows.Row(None, now_us), 0)
    assert list(store._table.write([rival], window, 5)) == [rival]
    assert {each.key for each in store._table.write(changes, window, 5)} == set("0124")
    stored = store._table.read(keys, 5)[1]
    assert [stored[key].version for key in keys] == [
        each.version for each in (*changes[:3], rival, changes[4])
    ]


@on("postgresql", "pgbouncer")
def test_a_statements_settings_hold_for_it_and_are_left_to_no_other_client(store, place):
    show = "SELECT current_setting(%s), current_setting('synchronous_commit')"
    for timeout, limit in [(1, "901ms"), (5, "4501ms"), (2, "1801ms"), (5, "4501ms")]:
        (shown,), _ = store._table.execute(show, ["statement_timeout"], timeout)
        assert list(shown) == [limit, "off"]
    assert ask("SHOW statement_timeout") == "0"


@on("postgresql")
@pytest.mark.parametrize(
    "options",
    [
        {"server_side_binding": True},
        {"options": "-c default_transaction_isolation=serializable"},
    ],
    ids=["server-side binding", "serializable"],
)
def test_racing_under_other_connection_options(lock_database, options):
    with use_database(lock_database.settings | {"OPTIONS": options}), ThreadPoolExecutor(8) as pool:
        assert len({token for token, _ in pool.map(pass_through, "a" * 40)}) == 40


@on("postgresql")
def test_locks_need_nothing_from_djangos_pool(lock_database):
    pool = {"min_size": 1, "max_size": 1, "timeout": 0.1}
    with use_database(lock_database.settings | {"OPTIONS": {"pool": pool}}) as pooled:
        try:
            pooled.ensure_connection()
            assert is_free("a")
        finally:
            pooled.close()
            pooled.close_pool()


@on("postgresql")
def test_the_store_stays_away_while_a_test_runner_drops_its_database(lock_database):
    def _destroy_test_db():
        with connection._nodb_cursor(), pytest.raises(DatabaseError, match="created or dropped"):
            Connection("default")

    _destroy_test_db()
    assert is_free("a")


@on("postgresql", "mariadb")
def test_locks_go_on_while_a_tenants_database_is_created(lock_database):
    with distlock("a") as lease, connection._nodb_cursor():
        assert is_free("b")
    assert not lease.lost


@on("sqlite")
def test_prefixes_keep_projects_apart(lock_database, settings):
    with distlock("a"):
        settings.DISTLOCK = {"DATABASE": "default", "PREFIX": "another"}
        assert held_locks() == []
        assert is_free("a")


@on("postgresql")
def test_a_dump_has_no_leases(lock_database):
    with distlock("a"):
        call_command("dumpdata", "django_distlock", "--all", stdout=(dump := StringIO()))
    assert dump.getvalue().strip() == "[]"


@on("postgresql")
def test_a_blocking_call_works_on_an_event_loops_thread(lock_database):
    async def main():
        return is_free("a")

    assert asyncio.run(main())


@on("postgresql", "mariadb", "sqlite")
def test_a_forked_child_and_its_parent_still_exclude_each_other(lock_database, spawn):
    assert spawn(fork_while_holding).result() == (0, False)


def fork_while_holding():
    with distlock("parent's") as lease:
        if not (pid := os.fork()):
            distlock("child's", renew=False).acquire()
            os._exit(is_free("parent's"))
        status = os.waitpid(pid, 0)[1]
        assert not lease.lost
        return status, is_free("child's")


@on("postgresql", "pgbouncer")
def test_statements_are_prepared_only_on_a_direct_connection(store, place):
    with closing(store.session()) as asker:
        asker.run([request("first")])
        ((prepared,),), _ = store._table.execute(
            "SELECT count(*) FROM pg_prepared_statements", [], 5
        )
    assert prepared == (2 if place == "postgresql" else 0)


@on("postgresql")
def test_200_waiters_need_six_connections_at_most(lock_database, spawn):
    holder = spawn(hold, "a")
    holder.hear()
    connections.settings["default"]["OPTIONS"]["application_name"] = "waiters"
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'waiters'"
    with ThreadPoolExecutor(200) as pool:
        turns = [pool.submit(pass_through, "a") for _ in range(200)]
        try:
            wait_for_waiters("a", 200)
            assert 1 <= ask(count + " AND pid <> pg_backend_pid()") <= 6
        finally:
            holder.tell()
    assert len({turn.result()[0] for turn in turns}) == 200


class TestOutages:
    @on("postgresql", "mariadb")
    def test_an_unreachable_database(self, lock_database):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            with through(closed.getsockname()[1], lock_database):
                with pytest.raises(LockUnavailable, match="onnect") as caught:
                    distlock("a").acquire()
                assert caught.value.__cause__
                assert check_ids() == ["distlock.W032"]
        assert is_free("a")

    @on("postgresql", "pgbouncer", "mariadb")
    def test_a_missing_migration(self, lock_database):
        ask("ALTER TABLE django_distlock_lockrow RENAME TO elsewhere")
        try:
            with pytest.raises(LockUnavailable, match="migrate --database default"):
                distlock("a").acquire()
        finally:
            ask("ALTER TABLE elsewhere RENAME TO django_distlock_lockrow")
        assert is_free("a")

    @on("postgresql")
    def test_a_server_with_no_connection_to_spare(self, lock_database):
        ask("CREATE ROLE limited LOGIN CONNECTION LIMIT 0")
        limited = lock_database.settings | {"USER": "limited"}
        with use_database(limited), pytest.raises(LockUnavailable, match="too many connections"):
            distlock("a").acquire()
        assert is_free("a")

    @on("sqlite")
    def test_a_file_that_cannot_be_opened(self, lock_database, tmp_path):
        missing = lock_database.settings | {"NAME": tmp_path / "missing" / "db"}
        with use_database(missing), pytest.raises(LockUnavailable, match="missing/db-distlock"):
            distlock("a").acquire()

    @on("postgresql")
    def test_a_grant_whose_replies_are_lost_is_given_back(self, lock_database, settings, start):
        proxy = start(Proxy(lock_database.port))
        for _ in range(2):
            proxy.lose_reply(settings.DISTLOCK["PREFIX"].encode())
        with through(proxy.port, lock_database):
            with pytest.raises(LockUnavailable):
                distlock("a", ttl=600).acquire()
            wait_until(lambda: is_free("a"))

    @on("postgresql")
    def test_an_exhausted_pooler(self, lock_database, store, start):
        pooler = start(PgBouncer(lock_database, size=1))
        with use_database(pooler.settings), closing(store.session()) as asker:
            with transaction.atomic():
                ask("SELECT 1")
                (reply,) = asker.run([request("first")], 0.2)
            assert "did not answer in time" in str(reply)
            assert asker.run([op.IsHeld("a")]) == [False]

    @on("postgresql", "mariadb")
    def test_a_silent_or_cut_connection_is_replaced(self, lock_database, store, start):
        proxy = start(Proxy(lock_database.port))
        with through(proxy.port, lock_database), closing(store.session()) as asker:
            asker.run([request("first")])
            proxy.swallow(rows.lock_key(store._prefix, "a").encode())
            assert asker.run([op.Renew([("a", "first", LONG)])], 1) == [[True]]
            proxy.lose_reply(store._prefix.encode())  # Only a write has it, in the row's listing.
            assert asker.run([op.Release("a", "first"), op.IsHeld("a")]) == [True, False]
        assert proxy.faults == 2

    @on("postgresql", "mariadb")
    def test_a_holder_and_a_waiter_survive_a_restart(self, lock_database, place, spawn):
        with distlock("a", ttl=60) as lease:
            waiter = spawn(pass_through, "a")
            wait_for_waiters("a", 1)
            connection.close()
            lock_database.process.send_signal(
                signal.SIGTERM if place == "mariadb" else signal.SIGINT
            )
            lock_database.process.wait()
            lock_database.start()
            assert [held.token for held in held_locks()] == [lease.token]
        assert waiter.result()[0] > lease.token


def check_ids():
    return [
        each.id for each in checks.run_checks(tags=["distlock"], include_deployment_checks=True)
    ]


@pytest.mark.parametrize(
    ("setting", "ids"),
    [
        ({"DATABASE": "default"}, ["distlock.W033"]),  # It is in memory.
        ({"DATABASE": "absent"}, ["distlock.E030"]),
        ({"DATABASE": None}, ["distlock.E001"]),
        ({"DATABASE": "default", "CACHE": "default"}, ["distlock.E001"]),
        ({"DATABASE": "default", "REPLICAS": 1}, ["distlock.E001"]),
    ],
)
def test_checks(settings, setting, ids):
    settings.DISTLOCK = setting
    assert check_ids() == ids


def test_another_kind_of_database_is_refused(settings):
    settings.DISTLOCK = {"DATABASE": "other"}
    with use_database({"ENGINE": "django.db.backends.dummy"}, "other"):
        assert check_ids() == ["distlock.E031"]
