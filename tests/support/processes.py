"""Run a module-level function in a real process that shares this one's servers and settings."""

import multiprocessing
import os
import signal
import subprocess
import traceback

from django.conf import settings
from django.db import connections
from django.test import override_settings

from tests.support.databases import use_database
from tests.support.waiting import PATIENCE

# A fork server starts children in milliseconds, and without this process's threads.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.support.preload"])

_parent = None


def tell(message=None):
    """In a child: send a message, which the parent gets from `Child.hear()`."""
    _parent.send(("message", message))


def hear():
    """In a child: wait for the parent's `Child.tell()`."""
    return _parent.recv()


def pause():
    """In a child: stop as by SIGSTOP, here. The parent calls `wait_paused()`, then `resume()`."""
    tell("pausing")
    signal.raise_signal(signal.SIGSTOP)


def _main(pipe, overrides, database, function, args, kwargs):
    global _parent
    _parent = pipe
    with override_settings(**overrides), use_database(database):
        try:
            pipe.send(("result", function(*args, **kwargs)))
        except Exception as error:
            error.add_note(f"In the child process:\n{traceback.format_exc()}")
            pipe.send(("error", error))


class Child:
    def __init__(self, function, *args, **kwargs):
        self._pipe, theirs = context.Pipe()
        overrides = {"CACHES": settings.CACHES, "DISTLOCK": getattr(settings, "DISTLOCK", {})}
        database = connections.settings["default"]
        self._process = context.Process(
            target=_main, args=(theirs, overrides, database, function, args, kwargs)
        )
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def tell(self, message=None):
        self._pipe.send(message)

    def hear(self, timeout=PATIENCE):
        return self._receive("message", timeout)

    def result(self, timeout=PATIENCE):
        """The function's return value. Its exception is raised here."""
        return self._receive("result", timeout)

    def has_news(self, timeout=0):
        return self._pipe.poll(timeout)

    def wait_paused(self):
        assert self.hear() == "pausing"
        self.wait_stopped()

    def wait_stopped(self):
        """The child may not have stopped itself yet, and an early SIGCONT would be lost."""
        while not self._is_stopped():
            pass

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()

    def _is_stopped(self):
        state = subprocess.check_output(["ps", "-o", "stat=", "-p", str(self.pid)], text=True)
        return state.strip().startswith("T")

    def _receive(self, expected, timeout):
        if not self._pipe.poll(timeout):
            raise TimeoutError(f"no {expected} from process {self.pid} in {timeout} s")
        kind, value = self._pipe.recv()
        if kind == "error":
            raise value
        assert kind == expected, f"expected a {expected}, got the {kind} {value!r}"
        return value
