"""A worker process keeps a connection for the table, where Celery would close Django's."""

import gc
import os

import pytest
from django.db import connection, connections
from django.db.backends.signals import connection_created

from django_distlock._support.runtime import runtime
from django_distlock.celery import _backlog as backlog
from django_distlock.celery._backlog import NoBacklog
from django_distlock.celery._connections import KeptConnections

pytestmark = [
    pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True),
    pytest.mark.oldest,
]


@pytest.fixture
def opened(database, redis):
    """The connections that are opened from now on."""
    opened = []

    def note(connection, **kwargs):
        opened.append(connection)

    connection.close()
    connection_created.connect(note)
    runtime().part(KeptConnections).is_on = True
    yield opened
    backlog.disconnect()
    connection_created.disconnect(note)


def test_one_connection_serves_every_message_until_the_sweep_closes_it(opened):
    own = connections["default"]
    for _ in range(3):
        assert not backlog.knows("key")
        connections.close_all()  # As Celery does after a task.
    (kept,) = opened
    assert connections["default"] is own is not kept
    backlog.disconnect()
    assert kept.connection is None


def test_a_broken_connection_is_replaced(opened):
    backlog.knows("key")
    opened[0].connection.close()
    with pytest.raises(NoBacklog):
        backlog.knows("key")
    assert not backlog.knows("key")


def test_other_processes_use_their_own_connection(opened):
    runtime().part(KeptConnections).is_on = False
    backlog.knows("key")
    assert opened == [connections["default"]]


def ask_around_a_fork():
    runtime().part(KeptConnections).is_on = True
    backlog.knows("key")
    if not (pid := os.fork()):
        is_on = runtime().part(KeptConnections).is_on
        gc.collect()
        os._exit(is_on)
    return os.waitpid(pid, 0)[1], backlog.knows("key")


def test_a_forked_child_neither_uses_nor_closes_its_parents(database, redis, spawn):
    assert spawn(ask_around_a_fork).result() == (0, False)
