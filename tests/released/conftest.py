import json
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.released import CURRENT
from tests.support.remote import Remote, celery_worker
from tests.support.servers import RedisServer


class Deployment:
    """A process of each version, on the same servers."""

    def __init__(self, released, database, locks, broker):
        self.versions = {"old": released, "new": CURRENT}
        self.locks, self.broker = locks, broker
        servers = {"database": database, "locks": locks.url, "broker": broker.url}
        self._variables = {
            "DJANGO_SETTINGS_MODULE": "tests.released.settings",
            "DEPLOYMENT": json.dumps(servers),
        }

    def process(self, name):
        return Remote("tests.released.program", self.versions[name], **self._variables)

    def worker(self, name):
        """It serves the default queue, and one that has its name."""
        return celery_worker(
            "tests.released.tasks",
            self.broker.folder / f"{name}.log",
            *("--concurrency=2", f"--queues=celery,{name}"),
            version=self.versions[name],
            VERSION=name,
            **self._variables,
        )


@pytest.fixture(scope="session")
def deploy(released, database_server, django_db_blocker):
    """Start both versions on a new, empty database of that kind."""

    @contextmanager
    def start(kind):
        with django_db_blocker.unblock():
            database = database_server(kind).new_database()
        with ExitStack() as stack:
            locks, broker = (stack.enter_context(RedisServer()) for _ in range(2))
            deployment = Deployment(released, database, locks, broker)
            deployment.old = stack.enter_context(deployment.process("old"))
            deployment.new = stack.enter_context(deployment.process("new"))
            yield deployment

    return start
