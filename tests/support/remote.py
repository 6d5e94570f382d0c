"""Call a module's functions in a process with its own settings, and perhaps its own version.

Unlike a `Child`, it starts from nothing, and it serves one call after another.
"""

import importlib
import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import django

from tests.support.released import CURRENT
from tests.support.waiting import PATIENCE, wait_until


class RemoteError(Exception):
    """Its text is the traceback."""


class Remote:
    """`remote.f(x)` returns `module.f(x)`. Keywords are environment variables."""

    def __init__(self, module, version=CURRENT, **variables):
        self._pipe, theirs = Pipe()
        self._process = subprocess.Popen(
            [version.python, "-m", __name__, module, str(theirs.fileno())],
            cwd=version.folder,
            env=version.environment(**variables),
            pass_fds=[theirs.fileno()],
        )
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def __getattr__(self, name):
        return partial(self._call, name)

    def begin(self, name, /, *args, **kwargs):
        """Call without waiting. `result()` gives the value."""
        self._pipe.send((name, args, kwargs))

    def result(self):
        if not self._pipe.poll(3 * PATIENCE):
            raise TimeoutError(f"process {self._process.pid} did not answer")
        value, failure = self._pipe.recv()
        if failure:
            raise RemoteError(failure)
        return value

    def _call(self, name, /, *args, **kwargs):
        self.begin(name, *args, **kwargs)
        return self.result()


@contextmanager
def celery_worker(module, log, *arguments, version=CURRENT, **variables):
    """A worker for the app in that module. Other keywords are environment variables."""
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=info"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [version.python, "-m", "celery", "-A", module, "worker", *quiet, *arguments],
            cwd=version.folder,
            env=version.environment(C_FORCE_ROOT="1", **variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: "ready." in log.read_text() or process.poll() is not None, 3 * PATIENCE)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _serve(module_name, descriptor):
    django.setup()
    module, pipe = importlib.import_module(module_name), Connection(int(descriptor))
    while True:
        name, args, kwargs = pipe.recv()
        try:
            pipe.send((getattr(module, name)(*args, **kwargs), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
