"""Runs a command, and all that it starts, for no longer than a lease lasts."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django_distlock._lock import Lease, confirm
from django_distlock._support.clock import monotonic

_POLL = 0.02
_CONFIRM_EVERY = 1.0  # A renewal would notice a force-release only after a third of the lease.
_PR_SET_CHILD_SUBREAPER = 36


def supervise(command: list[str], lease: Lease, grace: float) -> int:
    """Return the command's status, as a shell gives it, once its process group is empty."""
    with _caught_signals() as caught, _adopting_orphans(), _watchdog() as watch:
        group = _Group(command, os.environ | {"DISTLOCK_TOKEN": str(lease.token)})
        watch(group.id)
        try:
            confirmed = monotonic()
            while group.is_running() and not lease.lost:
                while caught:
                    group.send(caught.pop(0))
                if monotonic() - confirmed > _CONFIRM_EVERY:
                    confirm(lease)
                    confirmed = monotonic()
                time.sleep(_POLL)
        finally:
            group.stop(grace)
    return group.status()


class _Group:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        # A session, because a mere background group is stopped when it reads the terminal.
        self._leader = subprocess.Popen(command, env=environment, start_new_session=True)
        self.id = self._leader.pid
        self._has_ended = False

    def is_running(self) -> bool:
        if not self._has_ended:  # After that, the id may be someone else's.
            self._reap()
            try:
                os.killpg(self.id, 0)
            except ProcessLookupError:
                self._has_ended = True
            except PermissionError:  # What is left runs as another user.
                pass
        return not self._has_ended

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.id, number)

    def stop(self, grace: float) -> None:
        if self.is_running():
            self.send(signal.SIGTERM)
        deadline = monotonic() + grace
        while self.is_running():
            if monotonic() >= deadline:
                self.send(signal.SIGKILL)
            time.sleep(_POLL)

    def status(self) -> int:
        code = self._leader.wait()
        return code if code >= 0 else 128 - code

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-self.id, os.WNOHANG))[0]:
                if ended[0] == self.id:
                    self._leader.returncode = os.waitstatus_to_exitcode(ended[1])


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Collect the signals to pass on. One that is ignored, as under nohup, stays ignored."""
    caught: list[int] = []
    names = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGWINCH")
    previous = {
        number: signal.signal(number, lambda number, frame: caught.append(number))
        for number in (signal.Signals[name] for name in names)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    # Ctrl-Z would stop the renewals and leave the command running.
    previous[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, lambda number, frame: None)
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """A container's first process may never reap them, and a zombie keeps its group alive."""

    def adopt(enabled: bool) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(enabled), 0, 0, 0)

    adopt(True)
    try:
        yield
    finally:
        adopt(False)


@contextmanager
def _watchdog() -> Iterator[Callable[[int], None]]:
    """A shell that kills the group if this process dies, which it learns from a closed pipe."""
    script = 'read group && { read _; kill -s KILL -- "-$group"; }'
    shell = ["/bin/sh", "-c", script]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, text=True, start_new_session=True) as dog:
        try:
            yield lambda group: print(group, file=dog.stdin, flush=True)
        finally:
            dog.kill()
