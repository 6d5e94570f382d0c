"""Child processes that cannot outlive the demo."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from django.core.management import CommandError

from demo_shop.state import PROJECT

_SECONDS_TO_START = 60
_SECONDS_TO_STOP = 5


class Service:
    """A program in a process group of its own, so that Ctrl-C reaches only the demo.

    The group's leader is a shell that kills the group when its input closes. That happens however
    the demo ends, even by SIGKILL.
    """

    def __init__(
        self, name: str, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int]
    ) -> None:
        self.name = name
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self.process = subprocess.Popen(
            command,
            cwd=PROJECT,
            env=env,
            pass_fds=fds,
            stdin=subprocess.DEVNULL,
            process_group=self._leader.pid,
        )

    def finish(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        self._leader.communicate()
        self.process.wait()


class Supervisor:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = dict(env)
        self._stages: list[list[Service]] = []

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exc_info: object) -> None:
        for stage in reversed(self._stages):
            for service in stage:
                service.process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for service in stage:
                service.finish(deadline)

    def start(self, commands: Mapping[str, Sequence[str]], fds: Sequence[int] = ()) -> None:
        """Start programs side by side. They are stopped before those of earlier calls."""
        self._stages.append([])
        for name, command in commands.items():
            self._stages[-1].append(Service(name, command, self.env, fds))

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not is_ready():
            self._check()
            if time.monotonic() > deadline:
                raise CommandError(f"{name} did not start in {_SECONDS_TO_START} seconds.")
            time.sleep(0.05)

    def watch(self) -> None:
        """Run until interrupted, or until a program ends."""
        while True:
            self._check()
            time.sleep(0.5)

    def _check(self) -> None:
        for stage in self._stages:
            for service in stage:
                if (status := service.process.poll()) is not None:
                    raise CommandError(f"{service.name} ended with status {status}.")
