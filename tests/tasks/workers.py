"""Real workers for the app in `app.py`, and what they leave to be seen."""

import json
import os
import runpy
import signal
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from types import SimpleNamespace

from django.conf import settings
from django.db import connection, connections

from django_distlock import held_locks
from django_distlock.models import WaitingCall
from tests.support.remote import celery_worker
from tests.support.waiting import PATIENCE, wait_until
from tests.support.worker_groups import WorkerGroup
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
    return WaitingCall.objects.exclude(line="").count()


def wait_for_renewal(result):
    """Until the call's claim or run has a short lease, which has since been renewed."""

    def end():
        (held,) = [each for each in held_locks() if each.task_id == result.id]
        return held.ttl <= app.LEASE and held.since.timestamp() + held.held_for + held.expires_in

    first = wait_until(end)
    wait_until(lambda: end() > first + app.LEASE / 4)


@contextmanager
def without_the_table():
    name = WaitingCall._meta.db_table
    connection.cursor().execute(f"ALTER TABLE {name} RENAME TO absent")
    try:
        yield
    finally:
        connection.cursor().execute(f"ALTER TABLE absent RENAME TO {name}")


@contextmanager
def unattended(celery, queue):
    """The one worker takes nothing from that queue meanwhile."""
    assert celery.control.cancel_consumer(queue, reply=True, limit=1, timeout=PATIENCE)
    try:
        yield
    finally:
        celery.control.add_consumer(queue, reply=True, limit=1, timeout=PATIENCE)


class Worker:
    def __init__(self, log):
        self._log = log

    def log(self):
        return self._log.read_text()

    def messages(self, result):
        """How many messages of that call it has received."""
        return self.log().count(f"[{result.id}] received")

    def has_put_back(self, result, times=1):
        """Wait until it has let go of the call's message without running it."""
        wait_until(lambda: self.log().count(f"[{result.id}] ignored") >= times)
        return result


@contextmanager
def run_worker(broker, queues, processes, pool="prefork", *, cold=False, **options):
    """It has this process's locks and database, and `broker` also keeps the journal.

    A `cold` one imports everything itself, which is slow. See `prepare_worker` for the options.
    """
    options = dict.fromkeys(["broker_url", "result_backend", "journal_url"], broker.url) | options
    name = f"worker-{len(list(broker.folder.iterdir()))}"
    flags = [f"--hostname={name}", f"--queues={queues}", f"--pool={pool}", "--loglevel=info"]
    log = broker.folder / f"{name}.log"
    with ExitStack() as stack:
        stack.callback(lambda: print(log.read_text()[-10_000:]))  # Shown if the test fails.
        if cold:
            config = {"caches": settings.CACHES, "database": connections.settings["default"]}
            config |= {"distlock": getattr(settings, "DISTLOCK", {}), "options": options}
            flags.append(f"--concurrency={processes}")
            variables = {"COLD_WORKER": json.dumps(config)}
            stack.enter_context(celery_worker(app.__name__, log, *flags, **variables))
        else:
            group = WorkerGroup(
                app.prepare_worker, options, processes=processes, log=log, options=flags
            )
            stack.callback(group.kill)
            group.wait_ready()
        yield Worker(log)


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

    def send_again(self, task, result, **headers):
        """A copy of the message of a run that has started, as from a broker that repeats it."""
        run = next(entry for entry in self.entries() if entry["id"] == result.id)
        headers = run["headers"] | headers
        headers.pop("distlock_ticket", None)
        return task.app.send_task(task.name, [run["key"]], task_id=result.id, headers=headers)

    def kill(self, result):
        """Kill the process of that call's run, once it has started."""
        (run,) = wait_until(lambda: [e for e in self.entries() if e["id"] == result.id])
        os.kill(run["pid"], signal.SIGKILL)

    def shut(self, key):
        self.client.set(f"gate:{key}", 1)

    def open(self, key):
        self.client.delete(f"gate:{key}")
