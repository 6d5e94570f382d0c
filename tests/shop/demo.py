"""Run the real `manage.py demo` on a free port, with a folder of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from demo_shop.client import Shopper
from tests.support.servers import find_program
from tests.support.waiting import PATIENCE, wait_until

PROJECT = Path(__file__).resolve().parents[2]
MANAGE = [sys.executable, str(PROJECT / "manage.py")]


def environment(folder, **overrides):
    """This process's environment, less whatever could steer make or lead to other servers."""
    for_make = ("MAKE", "PIP_INSTALL")
    foreign = ("DATABASE_URL", "REDIS_URL", "DJANGO_SETTINGS_MODULE", "CELERY_", *for_make)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return inherited | {"DEMO_DIR": str(folder)} | overrides


def manage(folder, *arguments, **env):
    return subprocess.run(
        [*MANAGE, *map(str, arguments)],
        env=environment(folder, **env),
        capture_output=True,
        text=True,
    )


class Demo:
    """Once open, it has `url`, `port`, `username`, `password` and `redis_url`."""

    def __init__(self, folder, command, env):
        self.folder, self._command, self._env = folder, command, env
        self._log = folder / "output"
        self._start()

    def _start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=PROJECT,
                env=environment(self.folder, **self._env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_open(self):
        wait_until(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, 3 * PATIENCE)
        assert self.process.poll() is None, self.output
        printed = dict(re.findall(r"^  (\w+) +(\S+)$", self.output, re.MULTILINE))
        self.url = printed["Shop"].rstrip("/")
        self.port = int(self.url.rpartition(":")[2])
        self.username, self.password = printed["Username"], printed["Password"]
        self.redis_url = json.loads((self.folder / "running.json").read_text())["REDIS_URL"]

    @property
    def output(self):
        return self._log.read_text()

    def manage(self, *arguments):
        """Run a command as from a second terminal."""
        return manage(self.folder, *arguments)

    def shopper(self):
        """A new visitor, for a `with` block."""
        return Shopper(self.url)

    def processes(self):
        """The command lines of all that the demo started, and that still runs."""
        found = []
        listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,stat=,args="], text=True)
        for pid, state, command in (line.split(maxsplit=2) for line in listing.splitlines()):
            with suppress(OSError):
                if os.getsid(int(pid)) == self.process.pid and not state.startswith("Z"):
                    found.append(command)
        return found

    def restart(self):
        self.stop()
        self._start()
        self.wait_until_open()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()


@contextmanager
def running_demo(command=(*MANAGE, "demo", "--port", "0"), **env):
    """Keywords are environment variables, such as `DATABASE_URL`."""
    if "PATH" not in env:
        find_program("redis-server", "valkey-server")  # Never fall back to fakeredis unasked.
    with tempfile.TemporaryDirectory(prefix="distlock-demo-") as folder:
        demo = Demo(Path(folder), command, env)
        try:
            demo.wait_until_open()
            yield demo
        finally:
            demo.stop()
