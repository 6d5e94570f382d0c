"""A worker process keeps a connection for the table, where Celery would close Django's."""

import pytest
from django.db import connection, connections
from django.db.backends.signals import connection_created

from django_distlock._unique import backlog, kept_connections
from django_distlock._unique.backlog import NoBacklog

pytestmark = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


@pytest.fixture
def opened(database):
    """The connections that are opened from now on."""
    opened = []

    def note(connection, **kwargs):
        opened.append(connection)

    connection.close()
    connection_created.connect(note)
    kept_connections.start_keeping()
    yield opened
    kept_connections.stop_keeping()
    connection_created.disconnect(note)


def test_one_connection_serves_every_message_until_the_sweeper_closes_it(opened):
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
    kept_connections.stop_keeping()
    backlog.knows("key")
    assert opened == [connections["default"]]
