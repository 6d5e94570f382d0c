"""Celery workers that start in a moment, with this process's settings and database."""

import os
import signal
from contextlib import suppress

from tests.support.processes import Child, tell


class WorkerGroup(Child):
    """A worker for `make_app(*arguments)`. It and its pool are a process group of their own."""

    def __init__(self, make_app, *arguments, processes, log, options=()):
        options = [f"--concurrency={processes}", *options]
        super().__init__(_work, make_app, arguments, options, str(log))
        assert self.hear() == "leading"

    def wait_ready(self):
        assert self.hear() == "ready"

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        super().kill()


def _work(make_app, arguments, options, log):
    os.setsid()
    tell("leading")
    os.environ |= {"C_FORCE_ROOT": "1", "CELERY_SKIP_CHECKS": "1"}
    with open(log, "a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)

    from celery.signals import worker_ready

    worker_ready.connect(lambda **kwargs: tell("ready"), weak=False)
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app = make_app(*arguments)
    app.worker_main(["--quiet", "worker", *options, *alone])
