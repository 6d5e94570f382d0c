"""Real workers for the app in `app.py`, and what they leave to be seen."""

import json
import os
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import accumulate
from types import SimpleNamespace

from django.db import connection

from django_distlock._unique.backlog import waiting_counts
from django_distlock.models import WaitingCall
from tests.support.waiting import PATIENCE, wait_until
from tests.tasks import app

ONCE = ["start", "end"]


def get(result):
    return result.get(timeout=PATIENCE)


def ids(results):
    return [result.id for result in results]


def another_app(**options):
    """A copy of the module `app.py`, whose tasks are sent with these Celery settings."""
    module = SimpleNamespace(**runpy.run_path(app.__file__))
    module.configure(**options)
    return module


def waiting():
    return sum(waiting_counts().values())


@contextmanager
def without_the_table():
    name = WaitingCall._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {name} RENAME TO absent")
        try:
            yield
        finally:
            cursor.execute(f"ALTER TABLE absent RENAME TO {name}")


@contextmanager
def unattended(celery, queue):
    """The one worker takes nothing from that queue meanwhile."""
    assert celery.control.cancel_consumer(queue, reply=True, limit=1, timeout=PATIENCE)
    try:
        yield
    finally:
        celery.control.add_consumer(queue, reply=True, limit=1, timeout=PATIENCE)


class Worker:
    def __init__(self, process, log):
        self._process, self._log = process, log

    def log(self):
        return self._log.read_text()

    def messages(self, result):
        """How many messages of that call it has received."""
        return self.log().count(f"[{result.id}] received")

    def has_put_back(self, result, times=1):
        """Wait until it has let go of the call's message without running it."""
        wait_until(lambda: self.log().count(f"[{result.id}] ignored") >= times)
        return result

    def kill(self):
        """The whole worker, with its children."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@contextmanager
def run_worker(
    broker, caches, database, *arguments, distlock=(), sentry=False, slow_imports=False, **options
):
    """`broker` also keeps the journal. Other keywords are Celery's settings."""
    urls = dict.fromkeys(["broker_url", "result_backend", "journal_url"], broker.url)
    config = {
        "celery": urls | options,
        "caches": caches,
        "database": database,
        "distlock": dict(distlock),
        "sentry": sentry,
        "slow_imports": slow_imports,
    }
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=info"]
    name = f"worker-{len(list(broker.folder.iterdir()))}"
    arguments = [*quiet, f"--hostname={name}", *arguments]
    log = broker.folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "celery", "-A", "tests.tasks.app", "worker", *arguments],
            env=os.environ | {"WORKER_CONFIG": json.dumps(config), "C_FORCE_ROOT": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    worker = Worker(process, log)
    try:
        wait_until(lambda: "ready." in worker.log() or process.poll() is not None, 3 * PATIENCE)
        assert process.poll() is None, worker.log()
        yield worker
    finally:
        worker.kill()
        print(worker.log()[-10_000:])  # pytest shows it if the test fails.


class Runs:
    """Reads the journal, and opens and shuts the gates that keep runs going."""

    def __init__(self):
        self.client = app.journal()

    def entries(self, key=None, event=None):
        entries = map(json.loads, self.client.lrange("journal", 0, -1))
        return [e for e in entries if key in (None, e["key"]) and event in (None, e["event"])]

    def events(self, key):
        return [entry["event"] for entry in self.entries(key)]

    def started(self, key=None):
        return [entry["id"] for entry in self.entries(key, "start")]

    def most_at_once(self, key=None):
        steps = (1 if entry["event"] == "start" else -1 for entry in self.entries(key))
        return max(accumulate(steps))

    def wait_for_start(self, key, count=1):
        return wait_until(lambda: self.entries(key, "start")[count - 1 :])[0]

    def begin(self, task, key, *args, **options):
        """Start a run, which goes on until its key's gate is opened."""
        self.shut(key)
        result = task.apply_async([key, *args], **options)
        wait_until(lambda: result.id in self.started(key))
        return result

    def kill(self, result):
        """Kill the process of that call's run, once it has started."""
        (run,) = wait_until(lambda: [e for e in self.entries() if e["id"] == result.id])
        os.kill(run["pid"], signal.SIGKILL)

    def shut(self, key):
        self.client.set(f"gate:{key}", 1)

    def open(self, key):
        self.client.delete(f"gate:{key}")
