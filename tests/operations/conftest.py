from contextlib import suppress

import pytest
from celery import Celery
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.test import Client

from django_distlock import LockLost, distlock
from django_distlock._leases import renewer
from django_distlock._leases.diagnostics import watcher
from django_distlock.celery import UniqueTask
from django_distlock.cluster import ConnectionFactory
from tests.operations.backlog import Backlog
from tests.support.databases import empty_tables, use_database
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster


@pytest.fixture
def take(redis):
    """Acquire a lease that is released when the test ends."""
    leases = []

    def acquire(*names, **options):
        leases.append(distlock(*names, **options).acquire())
        return leases[-1]

    yield acquire
    for lease in leases:
        with suppress(LockLost):
            lease.release()


@pytest.fixture
def staff(settings):
    """Log in a staff user with the given permissions. The test brings the database."""
    settings.ROOT_URLCONF = "tests.operations.urls"

    def log_in(*codenames, **options):
        user = User.objects.create(username=f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client(**options)
        client.force_login(user)
        client.user = user
        return client

    return log_in


@pytest.fixture(scope="session")
def admin_cluster(start_for_session):
    return start_for_session(Cluster())


@pytest.fixture(params=["sqlite+redis", "postgresql+cluster"])
def deployment(request, redis, settings, database_server, django_db_blocker, monkeypatch):
    """An empty database and an empty store for locks. Gives the Redis servers in use."""
    database, store = request.param.split("+")
    servers = [redis]
    if store == "cluster":
        cluster = request.getfixturevalue("admin_cluster")
        monkeypatch.setattr(ConnectionFactory, "_clusters", {})
        settings.CACHES, servers = cluster.caches(), cluster.nodes
        for node in servers:
            node.client.flushall()
    with django_db_blocker.unblock(), use_database(database_server(database).settings):
        empty_tables()
        ContentType.objects.clear_cache()
        yield servers
    ContentType.objects.clear_cache()


@pytest.fixture
def promptly(monkeypatch):
    """This process's holders report what they are doing at once."""
    for constant in ("LONG_HOLD", "_REPORT_LIFE", "_INTERVAL", "_LONG_WAIT"):
        monkeypatch.setattr(watcher, constant, 0.02)
    for constant in ("LONG_HOLD", "_WATCHER_DELAY"):
        monkeypatch.setattr(renewer, constant, 0.02)


@pytest.fixture
def export():
    """A unique task whose messages stay queued."""
    with Celery("site", broker="memory://", set_as_current=False, fixups=[]) as app:

        @app.task(base=UniqueTask, name="export", shared=False)
        def export(report_id):
            export.while_running()

        yield export


@pytest.fixture
def make_current(monkeypatch):
    """Make a Celery app the project's, in every thread."""

    def use(app):
        monkeypatch.setattr("celery._state.default_app", app)
        monkeypatch.setattr("celery._state._tls.current_app", app)

    return use


@pytest.fixture
def no_tasks(make_current):
    """The project's app knows no task, as in a web process that has not imported them."""
    with Celery("web", broker="memory://", set_as_current=False, fixups=[]) as app:
        make_current(app)
        yield


@pytest.fixture
def backlog(deployment, start, make_current):
    """The broker is apart from the locks, so that those can be wiped."""
    backlog = Backlog(start(RedisServer()))
    make_current(backlog.app)
    with backlog.app:
        yield backlog
    backlog.worker.kill()


@pytest.fixture
def operator(deployment, staff):
    return staff("view_heldlock", "force_release")
