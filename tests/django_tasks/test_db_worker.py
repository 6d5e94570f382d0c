"""django-tasks-db's real workers, three at once, with the locks in Redis and in the database."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connections, transaction
from django.test import override_settings
from django.utils import timezone

from django_distlock import LockLost, force_release, held_locks
from django_distlock.django_tasks import DuplicateTask
from tests.django_tasks import tasks
from tests.project.models import Account
from tests.support.databases import create_tables, use_database
from tests.support.processes import Child, tell
from tests.support.servers import RedisServer
from tests.support.stale_reads import ReadsFromOther
from tests.support.waiting import wait_until

PROJECT = {
    # Without the admin, whose site would keep this app's pages for later tests.
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_distlock",
        "django_tasks_db",
        "tests.project",
    ],
    "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": []}},
}
STORES = {"redis": {}, "database": {"DATABASE": "default"}}

pytestmark = pytest.mark.xdist_group("db_worker")


def db_worker(queue="default"):
    with override_settings(**PROJECT):
        options = ["--interval=0.03", "--no-startup-delay", "--no-reload", f"--queue-name={queue}"]
        call_command("db_worker", *options, verbosity=0)


def db_worker_that_tells_of_warnings(queue):
    logging.getLogger("django_distlock").addFilter(lambda record: tell(record.getMessage()))
    db_worker(queue)


@pytest.fixture(scope="module")
def project(database_server, django_db_blocker):
    with django_db_blocker.unblock():
        database = database_server("postgresql").new_database() | {"CONN_MAX_AGE": None}
        with override_settings(**PROJECT), use_database(database):
            create_tables()
            yield


@pytest.fixture(scope="module", params=STORES)
def workers(request, project, shared_redis):
    with override_settings(CACHES=shared_redis.caches(), DISTLOCK=STORES[request.param]):
        workers = [Child(db_worker) for _ in range(3)]
        yield workers
        for worker in workers:
            worker.kill()


@pytest.fixture(autouse=True)
def _clean(workers, journal):
    yield
    rows().delete()
    for held in held_locks():
        force_release(held.name)


def rows():
    return apps.get_model("django_tasks_database", "DBTaskResult").objects.all()


def finished(result):
    wait_until(lambda: result.refresh() or result.is_finished)
    return result


def in_threads(function, count=1):
    def call(_):
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, range(count)))


def wait_for_waiters(count):
    wait_until(lambda: sum(held.waiters for held in held_locks()) == count)


def kill(workers, pid):
    (worker,) = [each for each in workers if each.pid == pid]
    worker.kill()
    workers[workers.index(worker)] = Child(db_worker)


@pytest.mark.parametrize("task", [tasks.plain, tasks.asynchronous], ids=["sync", "async"])
def test_duplicates_share_the_first_result_until_it_has_finished(journal, task):
    journal.shut("a")
    results = in_threads(lambda: task.enqueue("a", "first"), 6)
    journal.wait_for_start("a")
    results += [task.enqueue("a", "late"), asyncio.run(task.aenqueue("a", "late"))]
    assert finished(task.enqueue("b", "other")).return_value == "other"
    journal.open_all()
    assert {(result.id, finished(result).return_value) for result in results} == {
        (results[0].id, "first")
    }
    assert finished(task.enqueue("a", "next")).return_value == "next"
    assert journal.events("a") == ["start first", "end first", "start next", "end next"]
    assert held_locks() == []


def test_raise_holds_during_the_run(journal):
    journal.shut("a")
    first = tasks.raising.enqueue("a")
    journal.wait_for_start("a")
    with pytest.raises(DuplicateTask, match=first.id):
        tasks.raising.enqueue("a")
    journal.open_all()
    assert finished(first).status == finished(tasks.raising.enqueue("a")).status == "SUCCESSFUL"


@pytest.mark.parametrize(
    "task", [tasks.queueing, tasks.queueing_asynchronously], ids=["sync", "async"]
)
def test_queued_twins_all_run_one_at_a_time(journal, task):
    journal.shut("a")
    results = [task.enqueue("a") for _ in range(8)]
    wait_for_waiters(2)
    journal.open_all()
    assert {finished(result).status for result in results} == {"SUCCESSFUL"}
    assert journal.events("a") == ["start", "end"] * 8


def test_started_lets_one_follow_up_wait_for_longer_than_a_lease(journal):
    journal.shut("a")
    first = tasks.until_started.enqueue("a", "first")
    journal.wait_for_start("a")
    follow_up = tasks.until_started.enqueue("a", "second")
    wait_for_waiters(1)
    time.sleep(1.2 * tasks.LEASE)
    assert first.id != follow_up.id == tasks.until_started.enqueue("a", "third").id
    journal.open_all()
    finished(follow_up)
    assert journal.events("a") == ["start first", "end first", "start second", "end second"]


def test_only_a_success_starts_a_cooldown(journal):
    assert finished(tasks.cooling.enqueue("a", "fail")).status == "FAILED"
    success = finished(tasks.cooling.enqueue("a", "good"))
    duplicate = tasks.cooling.enqueue("a", "needless")
    assert (duplicate.id, duplicate.return_value) == (success.id, "good")
    assert [held.cooldown for held in held_locks()] == [True]


def test_a_follow_up_waits_for_the_cooldown(journal):
    first = finished(tasks.debounced.enqueue("a"))
    second = finished(tasks.debounced.enqueue("a"))
    assert second.finished_at - first.started_at >= timedelta(seconds=0.5)
    assert journal.events("a") == ["start", "end"] * 2


def test_the_context_is_passed_and_makes_no_difference(journal):
    journal.shut("a")
    first = tasks.with_context.enqueue("a")
    journal.wait_for_start("a")
    assert tasks.with_context.enqueue(key="a").id == first.id
    journal.open_all()
    assert (finished(first).return_value, first.task.priority) == (first.id, 7)


def test_a_duplicate_goes_by_the_options_of_the_first_call(journal, spawn):
    moment = timezone.now() + timedelta(seconds=0.2)
    first = tasks.plain.using(queue_name="mail", priority=3, run_after=moment).enqueue("a")
    duplicate = tasks.plain.enqueue("a")
    assert (duplicate.id, duplicate.task) == (first.id, first.task)
    worker = spawn(db_worker, "mail")
    assert journal.wait_for_start("a") == worker.pid
    assert finished(duplicate).started_at >= moment


@pytest.mark.parametrize("task", [tasks.paging, tasks.paging_asynchronously], ids=["sync", "async"])
def test_a_run_may_enqueue_its_twin(journal, task):
    task.enqueue("a")
    wait_until(lambda: rows().successful().count() == 3)
    assert journal.events("a") == [f"{step} {n}" for n in (1, 2, 3) for step in ("start", "end")]


def test_a_call_that_is_rolled_back_stands_for_nobody(journal):
    with transaction.atomic():
        undone = tasks.plain.enqueue("a", "undone")
        assert tasks.plain.enqueue("a").id == undone.id
        transaction.set_rollback(True)
    assert finished(tasks.plain.enqueue("a", "kept")).return_value == "kept"


def test_a_call_that_may_yet_be_rolled_back_stands_for_nobody_else(journal):
    with transaction.atomic():
        tasks.plain.enqueue("a", "undone")
        (other,) = in_threads(lambda: tasks.plain.enqueue("a", "kept"))
        transaction.set_rollback(True)
    assert finished(other).return_value == "kept"


def test_a_killed_run_gives_way_to_its_follow_up(journal, workers):
    journal.shut("a")
    tasks.until_started.enqueue("a", "killed")
    pid = journal.wait_for_start("a")
    follow_up = tasks.until_started.enqueue("a", "next")
    wait_for_waiters(1)
    kill(workers, pid)
    journal.open_all()
    finished(follow_up)
    assert journal.events("a") == ["start killed", "start next", "end next"]


def test_a_killed_run_stands_for_its_twins_no_longer_than_its_lease(journal, workers):
    journal.shut("a")
    killed = tasks.plain.enqueue("a", "killed")
    kill(workers, journal.wait_for_start("a"))
    journal.open_all()
    wait_until(lambda: tasks.plain.enqueue("a", "next").id != killed.id, interval=0.1)
    wait_until(rows().successful().exists)
    assert journal.events("a") == ["start killed", "start next", "end next"]


def test_a_worker_that_is_killed_while_it_waits_swallows_no_later_call(journal, spawn):
    journal.shut("a")
    tasks.until_started.enqueue("a", "first")
    journal.wait_for_start("a")
    worker = spawn(db_worker, "doomed")
    killed = tasks.until_started.using(queue_name="doomed").enqueue("a", "killed")
    wait_for_waiters(1)
    worker.kill()
    wait_until(lambda: tasks.until_started.enqueue("a", "next").id != killed.id, interval=0.1)
    journal.open_all()
    wait_until(lambda: rows().successful().count() == 2)
    assert journal.events("a") == ["start first", "end first", "start next", "end next"]


@pytest.mark.parametrize(
    ("task", "age", "stands"),
    [
        (tasks.plain, -60, True),
        (tasks.plain, tasks.LEASE, False),
        (tasks.until_started, -60, False),
    ],
    ids=["just taken", "taken a lease ago", "started"],
)
def test_a_call_that_a_worker_took_and_never_brought_to_its_lock(task, age, stands):
    idle = task.using(queue_name="idle")
    first = idle.enqueue("a")
    rows().update(status="RUNNING", started_at=timezone.now() - timedelta(seconds=age))
    assert (idle.enqueue("a").id == first.id) == stands


def test_a_run_that_has_lost_its_lease_commits_nothing(journal):
    journal.shut("a")
    result = tasks.writing.enqueue("a")
    journal.wait_for_start("a")
    force_release(held_locks()[0].name)
    journal.open_all()
    assert finished(result).errors[0].exception_class is LockLost
    assert not Account.objects.exists()


def test_a_worker_waits_for_the_store_to_come_back(journal, spawn, start, settings):
    locks = start(RedisServer())
    locks.stop()
    caches = settings.CACHES | {"locks": locks.caches()["default"]}
    with override_settings(CACHES=caches, DISTLOCK={"CACHE": "locks"}):
        worker = spawn(db_worker_that_tells_of_warnings, "outage")
    result = tasks.queueing.using(queue_name="outage").enqueue("a", "late")
    assert "waits for its lock" in worker.hear()
    assert journal.events("a") == []
    locks.start()
    assert finished(result).return_value == "late"


def test_a_double_click_is_one_call_behind_a_lagging_replica(journal, database_server):
    replica = database_server("postgresql").new_database()
    with use_database(replica):
        create_tables()
    journal.shut("a")
    with use_database(replica, "other"), override_settings(DATABASE_ROUTERS=[ReadsFromOther()]):
        first, second = (tasks.plain.enqueue("a") for _ in range(2))
    journal.open_all()
    assert (second.id, finished(first).status) == (first.id, "SUCCESSFUL")
