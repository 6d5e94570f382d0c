import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from tests.tasks.app import app, journal


@contextmanager
def run_worker(broker, caches, database, *arguments, backend=True):
    """A real worker, in a process group of its own so that its children end with it."""
    config = {
        "broker": broker.url,
        "backend": broker.url if backend else None,
        "caches": caches,
        "database": database,
    }
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=info"]
    log = broker.folder / f"worker-{len(list(broker.folder.iterdir()))}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "celery", "-A", "tests.tasks.app", "worker", *quiet, *arguments],
            env=os.environ | {"WORKER_CONFIG": json.dumps(config), "C_FORCE_ROOT": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: "ready." in log.read_text() or process.poll() is not None, timeout=60)
        assert process.poll() is None, log.read_text()
        yield log
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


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


@pytest.fixture(scope="module")
def worker_log(broker, lock_server, worker_database):
    arguments = ("--concurrency=3", "--queues=celery,special")
    with run_worker(broker, lock_server.caches(), worker_database, *arguments) as log:
        yield log


class Runs:
    """Reads the journal, and opens and shuts the gates that keep runs going."""

    def __init__(self):
        self.client = journal()

    def entries(self, key=None, event=None):
        entries = map(json.loads, self.client.lrange("journal", 0, -1))
        return [e for e in entries if key in (None, e["key"]) and event in (None, e["event"])]

    def events(self, key):
        return [entry["event"] for entry in self.entries(key)]

    def wait_for_start(self, key, count=1):
        return wait_until(lambda: self.entries(key, "start")[count - 1 :])[0]

    def shut(self, key):
        self.client.set(f"gate:{key}", 1)

    def open(self, key):
        self.client.delete(f"gate:{key}")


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
