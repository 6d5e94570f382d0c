"""Every test here shares one process of each version, and one worker of 0.2 and of today."""

import json
from contextlib import ExitStack, contextmanager

import pytest
from celery import Celery

from tests.support.released import CURRENT
from tests.support.remote import Remote, celery_worker
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE, wait_until


class Site:
    """`site["0.1"]`, `site["0.2"]` and `site["new"]` run `program.py` on the same servers."""

    def __init__(self, stack, versions):
        self._stack, self._versions = stack, versions
        self.locks, self.broker = (stack.enter_context(RedisServer()) for _ in range(2))
        self._celery = Celery(broker=self.broker.url, set_as_current=False, fixups=[])
        stack.callback(self._celery.close)
        self._processes = {
            name: stack.enter_context(
                Remote("tests.released.program", version, **self._variables())
            )
            for name, version in versions.items()
        }

    def __getitem__(self, name):
        return self._processes[name]

    def use(self, database):
        self.locks.client.flushall()
        for process in self._processes.values():
            process.use_database(database)

    def start_worker(self, name, database):
        """It serves the queue that has its name."""
        flags = ("--concurrency=2", f"--queues={name}", f"--hostname=worker@{name}")
        variables = self._variables(database=database) | {"VERSION": name}
        arguments = ("tests.released.tasks", self._log(name), *flags)
        self._stack.enter_context(
            celery_worker(*arguments, version=self._versions[name], **variables)
        )

    @contextmanager
    def serving(self, name, queue):
        """Meanwhile that worker serves this queue too."""
        order = {"destination": [f"worker@{name}"], "reply": True, "timeout": PATIENCE}
        assert self._celery.control.add_consumer(queue, **order)
        try:
            yield
        finally:
            assert self._celery.control.cancel_consumer(queue, **order)

    def wait_for_log(self, name, text):
        wait_until(lambda: text in self._log(name).read_text())

    def journal(self, key):
        return self.broker.client.lrange(f"journal:{key}", 0, -1)

    @contextmanager
    def gate(self, key):
        """Runs with that key go on until the block ends."""
        self.broker.client.set(f"gate:{key}", 1)
        try:
            yield
        finally:
            self.broker.client.delete(f"gate:{key}")

    def _log(self, name):
        return self.broker.folder / f"{name}.log"

    def _variables(self, **more):
        servers = {"locks": self.locks.url, "broker": self.broker.url, **more}
        module = "tests.released.settings"
        return {"DJANGO_SETTINGS_MODULE": module, "DEPLOYMENT": json.dumps(servers)}


@pytest.fixture(scope="package")
def bare_site(released):
    with ExitStack() as stack:
        yield Site(stack, released | {"new": CURRENT})


@pytest.fixture(scope="package")
def new_database(database_server, django_db_blocker):
    def create(kind):
        with django_db_blocker.unblock():
            return database_server(kind).new_database()

    return create


@pytest.fixture(scope="package")
def workers_database(bare_site, new_database):
    bare_site.use(database := new_database("postgresql"))
    for name in ("0.2", "new"):
        bare_site[name].migrate()
    for name in ("0.2", "new"):
        bare_site.start_worker(name, database)
    return database


@pytest.fixture
def site(bare_site, workers_database):
    """With migrated tables, running workers and no locks."""
    bare_site.use(workers_database)
    return bare_site


@pytest.fixture
def key(request):
    """For a task's call, and unique to the test."""
    return request.node.name
