from contextlib import ExitStack, contextmanager

import pytest
from django.test import override_settings

from django_distlock.celery import UniqueTask
from django_distlock.celery._sweep import turn_of
from django_distlock.celery._waker import flag
from tests.support.databases import empty_tables, use_database
from tests.support.servers import RedisServer
from tests.tasks import app as tasks
from tests.tasks.app import app
from tests.tasks.workers import Runs, run_worker


@pytest.fixture(scope="session")
def broker(start_for_session):
    server = start_for_session(RedisServer())
    app.conf.update(broker_url=server.url, result_backend=server.url)
    return server


@pytest.fixture(scope="session")
def lock_server(start_for_session):
    return start_for_session(RedisServer())


@pytest.fixture(scope="session")
def worker_database(database_server, django_db_blocker):
    with django_db_blocker.unblock():
        return database_server("sqlite").settings


@pytest.fixture(scope="session")
def shared_worker(broker, lock_server, worker_database):
    """Start a worker for a whole module, on the servers of `runs` and `table`."""

    @contextmanager
    def start(queues="celery,special", **options):
        with ExitStack() as stack:
            with override_settings(CACHES=lock_server.caches()), use_database(worker_database):
                worker = stack.enter_context(run_worker(broker, queues, 3, **options))
            yield worker

    return start


@pytest.fixture(scope="module")
def worker(shared_worker):
    with shared_worker() as worker:
        yield worker


@pytest.fixture
def table(worker_database, django_db_blocker):
    """The workers' database as `default`, empty and in autocommit."""
    with django_db_blocker.unblock(), use_database(worker_database):
        empty_tables()
        yield


@pytest.fixture
def runs(broker, lock_server, settings):
    settings.CACHES = lock_server.caches()
    lock_server.client.flushall()
    runs = Runs()
    runs.client.delete("journal")
    yield runs
    for gate in runs.client.keys("gate:*"):
        runs.client.delete(gate)
    runs.client.close()


@pytest.fixture
def park(worker):
    def send_and_see_it_wait(task, *args, **options):
        return worker.has_put_back(task.apply_async(args, **options))

    return send_and_see_it_wait


@pytest.fixture
def no_sweep(runs):
    """Take the workers' turn to sweep, which would cover up a waking that was missed."""
    names = {task.name for task in vars(tasks).values() if isinstance(task, UniqueTask)}
    flag([turn_of(names)], 600)
