from contextlib import suppress

import pytest
from django.db import connection, connections, transaction

from django_distlock import distlock
from django_distlock.orm import require_lock
from django_distlock.testing import RaceError, race
from tests.orm.articles import write_article
from tests.project.models import Account, Article, Job, Paragraph
from tests.race.helpers import balances, deposit, on_servers, only_on, story
from tests.support.databases import use_database

pytestmark = pytest.mark.oldest


def run(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def everything():
    models = Article, Article.readers.through, Job, Paragraph
    return [list(model.objects.order_by("pk").values()) for model in models]


def test_rows_and_the_next_keys_are_put_back(database):
    write_article()
    with require_lock.suspended():
        Article.objects.update(extra={"a": [None, 1.1, "%s '\\ é"]}, price="0.10")
    Article.objects.get().readers.add(1)
    before, last, keys = everything(), Account.objects.create().pk, set()

    def destroy():
        Job.objects.filter(pk=1).delete()
        run("UPDATE project_paragraph SET text = 'changed' WHERE id = 2")

    def check(results):
        assert everything() != before
        keys.add(results[1])

    race(destroy, lambda: Account.objects.create().pk, check=check, switches=1)
    assert everything() == before
    assert keys == {last + 1} == {Account.objects.create().pk}


@on_servers
def test_generated_columns_and_what_triggers_write(database):
    Account.objects.create(pk=1)
    note = "INSERT INTO audit (n) VALUES (NEW.balance)"
    run("CREATE TABLE audit (n integer, twice integer GENERATED ALWAYS AS (2 * n) STORED)")
    if connection.vendor == "postgresql":
        body = f"BEGIN {note}; RETURN NEW; END"
        run(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
        note = "EXECUTE FUNCTION note()"
    run(f"CREATE TRIGGER note AFTER INSERT ON project_account FOR EACH ROW {note}")
    run("INSERT INTO audit (n) VALUES (4)")
    try:
        race(Account.objects.count, lambda: Account.objects.create(pk=2), check=lambda _: None)
        assert (run("SELECT * FROM audit"), balances()) == ([(4, 8)], [0])
    finally:
        is_mysql = connection.vendor == "mysql"
        run("DROP TRIGGER note" if is_mysql else "DROP FUNCTION note CASCADE", "DROP TABLE audit")


@only_on("postgresql")
def test_a_role_that_is_no_superuser(database):
    write_article()
    before = everything()
    run("CREATE ROLE racer LOGIN", "GRANT ALL ON ALL TABLES IN SCHEMA public TO racer")
    try:
        with use_database(connection.settings_dict | {"USER": "racer"}):
            race(Job.objects.count, lambda: Job.objects.all().delete(), check=id, switches=0)
    finally:
        run("DROP OWNED BY racer", "DROP ROLE racer")
    assert everything() == before


@on_servers
def test_a_statement_that_never_ends(database):
    Account.objects.create(pk=1)

    def endless():
        with transaction.atomic():
            deposit()
            run("SELECT SLEEP(600)" if connection.vendor == "mysql" else "SELECT pg_sleep(600)")

    with pytest.raises(RaceError, match="never returns"):
        race(endless, deposit, check=id, timeout=0.5)
    assert balances() == [0]


@only_on("postgresql")
def test_several_databases(database, database_server):
    def move():
        with distlock("accounts", atomic=True):
            deposit()
        other = Account.objects.using("other").get()
        other.balance -= 10
        other.save()

    mariadb = database_server("mariadb").settings
    with use_database(mariadb | {"TEST": {"NAME": mariadb["NAME"]}}, "other"):
        Account.objects.using("other").all().delete()
        for alias in connections:
            Account.objects.using(alias).create(pk=1)
        told = story(move, move, check=lambda _: balances("other") == [-20])
        assert balances() == balances("other") == [0]
    assert "UPDATE project_account SET balance = %s WHERE id = %s (on other)" in told


@only_on("sqlite")
def test_a_mirror_is_the_same_database(database):
    Account.objects.create(pk=1)

    def write_and_read():
        deposit()
        return balances("other")

    with use_database(database.settings, "other"):
        race(write_and_read, write_and_read, check=id, switches=0)
    assert balances() == [0]


def test_a_database_that_is_not_for_tests_is_left_alone(database):
    def careless():
        with suppress(Exception):
            Account.objects.create()

    connection.settings_dict["TEST"]["NAME"] = None
    with pytest.raises(RaceError, match="'default' is not a test database"):
        race(careless, careless, check=id)
    assert balances() == []
