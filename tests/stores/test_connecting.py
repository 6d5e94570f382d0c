"""The database store connects however its alias does, and keeps to six connections."""

import os
import sqlite3
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import psycopg
import pytest
from django.core.management import call_command
from django.db import connection, connections

from django_distlock import LockUnavailable, distlock
from django_distlock._stores import operations as op
from django_distlock._stores.base import Handoff
from django_distlock._stores.database import notifications, prepared
from tests.stores.test_conformance import request
from tests.stores.test_database import ask, check_ids, on
from tests.support.databases import use_database
from tests.support.holders import is_free, pass_through
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

BLOCKS = {
    "postgresql": "BEGIN; LOCK TABLE django_distlock_lockrow",
    "mariadb": "LOCK TABLES django_distlock_lockrow WRITE",
}
BLOCKED = {
    "postgresql": "SELECT count(*) FROM pg_locks WHERE NOT granted",
    "mariadb": "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%lock'",
}


@on("postgresql", "mariadb")
def test_a_blocked_table_draws_no_more_than_six_connections(store, place):
    def keep_asking():
        with closing(store.session()) as asker:
            return [asker.run([op.IsHeld("a")], 0.05)[0] for _ in range(8)]

    with closing(connections.create_connection("default")) as blocker:
        blocker.cursor().execute(BLOCKS[place])
        with ThreadPoolExecutor(5) as pool:
            askers, blocked = [pool.submit(keep_asking) for _ in range(5)], []
            while not all(each.done() for each in askers):
                blocked.append(ask(BLOCKED[place]))
    assert 1 <= max(blocked) <= 6
    assert all("in time" in str(reply) for each in askers for reply in each.result())
    assert store.session().run([op.IsHeld("a")]) == [False]


@on("postgresql")
def test_interrupted_statements_count_until_the_server_has_ended_them(store, monkeypatch):
    def interrupt():
        raise SystemExit

    def read(timeout):
        return store._table.read(["key"], timeout, interrupt)

    monkeypatch.setattr(prepared, "_MOST_VALUES", 0)  # Preparing would wait for the table first.
    with closing(connections.create_connection("default")) as blocker:
        blocker.cursor().execute(BLOCKS["postgresql"])
        for _ in range(6):
            with pytest.raises(SystemExit):
                read(600)
        with pytest.raises(LockUnavailable, match="earlier statements"):
            read(0.05)
    assert store.session().run([op.IsHeld("a")]) == [False]


@on("postgresql")
def test_idle_connections_make_room_for_the_listener(store):
    pool = store._table.pool
    pool._idle += [pool.open() for _ in range(6)]  # As when they were all made too late.
    listener = store.listener("process", lambda handoff: None, lambda: None)
    listener.start()
    wait_until(lambda: listener.listening)
    listener.stop()


@on("postgresql")
def test_a_hand_off_that_comes_with_a_pings_reply_is_heard(store, monkeypatch):
    def ping(connection, sql):
        if listener.listening and not sent:
            sent.append(sql := "SELECT pg_notify('{}', '{}')".format(*message))
        return execute(connection, sql)

    heard, sent, message = [], [], notifications.message("process", Handoff("owner", 1, 2))
    listener = store.listener("process", heard.append, lambda: None)
    execute = listener._execute
    monkeypatch.setattr(listener, "_execute", ping)
    monkeypatch.setattr(notifications, "monotonic", count(step=100).__next__)
    listener.start()
    wait_until(lambda: heard == [Handoff("owner", 1, 2)])
    listener.stop()


@on("postgresql", "mariadb")
def test_run_works_for_a_user_who_has_only_the_table_of_locks(lock_database, place, settings):
    user = f"locks_{uuid.uuid4().hex[:8]}"
    account = user if place == "postgresql" else f"{user}@localhost"
    ask(f"CREATE USER {account}")
    ask(f"GRANT SELECT, INSERT, UPDATE, DELETE ON django_distlock_lockrow TO {account}")
    with use_database(lock_database.settings | {"USER": user}):
        settings.DISTLOCK = {"DATABASE": "default"}
        call_command("distlock", "run", "a", "--", "true")


@on("postgresql", "pgbouncer")
def test_the_server_ends_a_blocked_statement(store):
    with closing(connections.create_connection("default")) as blocker:
        blocker.cursor().execute(BLOCKS["postgresql"])
        assert "in time" in str(store.session().run([request("first")], 0.1)[0])
        wait_until(lambda: ask(BLOCKED["postgresql"]) == 0)


@on("postgresql")
def test_a_password_from_the_pools_connection_class(lock_database):
    class WithCredentials(psycopg.Connection):
        @classmethod
        def connect(cls, conninfo="", **options):
            return super().connect(conninfo, **options | {"user": "postgres"})

    options = {"pool": {"connection_class": WithCredentials}}
    with use_database(lock_database.settings | {"USER": "nobody", "OPTIONS": options}):
        assert is_free("a")


@on("postgresql", "mariadb")
def test_django_db_connection_pool_lends_and_inherits_nothing(lock_database, place, spawn):
    engine = "dj_db_conn_pool.backends." + ("mysql" if place == "mariadb" else place)
    pooled = {"ENGINE": engine, "POOL_OPTIONS": {"POOL_SIZE": 1, "MAX_OVERFLOW": 0, "TIMEOUT": 1}}
    setting = "SHOW enable_seqscan" if place == "postgresql" else "SELECT @@lock_wait_timeout"
    assert spawn(fail_once, lock_database.settings | pooled, setting).result() == ask(setting)


def fail_once(settings, setting):
    with use_database(settings):
        ask("ALTER TABLE django_distlock_lockrow RENAME TO elsewhere")  # It has the whole pool.
        try:
            with pytest.raises(LockUnavailable, match="no table"):
                pass_through("a")
        finally:
            ask("ALTER TABLE elsewhere RENAME TO django_distlock_lockrow")
        assert is_free("a")
        connection.close()
        return ask(setting)


@on("mariadb")
@pytest.mark.parametrize("options", [{}, {"pool_name": "app", "pool_size": 1}], ids=str)
def test_mysql_connector(lock_database, store, start, settings, options):
    settings.DEBUG, proxy = True, start(Proxy(lock_database.port))
    engine = {"ENGINE": "mysql.connector.django", "PORT": proxy.port, "OPTIONS": options}
    with use_database(lock_database.settings | engine), closing(store.session()) as asker:
        with distlock("a", "b"):
            assert not is_free("a")
            asker.run([op.IsHeld("a")])
            proxy.swallow(b"SELECT")
            assert asker.run([op.IsHeld("a")], 1) == [True]
        assert is_free("a")


@on("postgresql")
def test_the_deployment_check_finds_an_alias_that_cannot_write(lock_database):
    assert check_ids() == []
    read_only = {"options": "-c default_transaction_read_only=on"}
    with use_database(lock_database.settings | {"OPTIONS": read_only}):
        assert check_ids() == ["distlock.W032"]


@on("sqlite")
def test_the_file_of_locks_has_its_databases_owner_and_mode(lock_database, tmp_path):
    sqlite3.connect(database := tmp_path / "db").close()
    database.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(database, 1234, 5678)
    with use_database(lock_database.settings | {"NAME": database}):
        assert check_ids() == []
    made, model = (tmp_path / "db-distlock").stat(), database.stat()
    assert (made.st_uid, made.st_gid) == (model.st_uid, model.st_gid)
    assert stat.S_IMODE(made.st_mode) == 0o660


@on("postgresql", "mariadb", "sqlite")
def test_a_drivers_instrumentation_sees_nothing_of_the_store(lock_database, spawn):
    ours, the_applications = spawn(count_spans).result()
    assert ours == 0 < the_applications


def count_spans():
    from opentelemetry.instrumentation.dbapi import trace_integration
    from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    if connection.vendor == "postgresql":
        PsycopgInstrumentor().instrument(tracer_provider=provider, skip_dep_check=True)
    else:
        trace_integration(connection.Database, "connect", "sql", tracer_provider=provider)
    for name in "abcd":
        pass_through(name)
    ours = len(spans.get_finished_spans())
    driver = connection.Database.connect(**connection.get_connection_params())
    driver.cursor().execute("SELECT 1")
    return ours, len(spans.get_finished_spans())
