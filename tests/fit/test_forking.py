"""A process may fork at any moment, and its child must inherit no import or mutex half done."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
import uuid

import pytest
from django.db import connections

from django_distlock import distlock
from django_distlock._leases.diagnostics import stacks
from django_distlock._lock.transactions import hooks
from tests.support.servers import DATABASE_SERVERS, RedisServer
from tests.support.topologies import Cluster, Watched
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.slow

DEPLOYMENTS = {"redis": RedisServer, "sentinel": Watched, "cluster": Cluster}


@pytest.mark.parametrize("place", [*DEPLOYMENTS, *DATABASE_SERVERS])
def test_background_threads_import_nothing(place, start, database_server, django_db_blocker):
    if place in DEPLOYMENTS:
        settings = {"CACHES": start(DEPLOYMENTS[place]()).caches()}
    else:
        with django_db_blocker.unblock():
            settings = {"DATABASES": {"default": database_server(place).settings}}
        settings["DISTLOCK"] = {"DATABASE": "default", "PREFIX": uuid.uuid4().hex}
    command = [sys.executable, "-m", "tests.fit.busy_threads", json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert done.stdout.strip() == "[]", done.stderr


def connect():
    connections.create_connection("default").ensure_connection()


def read_stacks():
    with distlock(f"report:{os.getpid()}") as lease:
        stacks.Stacks().of(lease._grants[0])


def fork_in_the_middle(work, module, step):
    """The exit code of a child that does the work, forked while a thread is at that step of it."""
    with distlock("first"):
        original, reached = getattr(module, step), threading.Event()

    def stall(*args):
        setattr(module, step, original)
        reached.set()
        threading.Event().wait()

    setattr(module, step, stall)
    threading.Thread(target=work, daemon=True).start()
    assert reached.wait(PATIENCE)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    code = child.exitcode
    child.kill()
    return code


def fork_while_connecting():
    return fork_in_the_middle(connect, hooks, "hooks_of")


def fork_while_reading_stacks():
    return fork_in_the_middle(read_stacks, stacks, "_leading_to")


@pytest.mark.parametrize("scene", [fork_while_connecting, fork_while_reading_stacks])
def test_a_child_waits_for_no_thread_of_its_parent(redis, spawn, scene):
    assert spawn(scene).result(timeout=3 * PATIENCE) == 0
