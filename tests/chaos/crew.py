"""The worker processes, as the faults see them."""

import ctypes
import threading
from contextlib import contextmanager
from itertools import count

from tests.chaos.worker import Step, work
from tests.support.processes import Child, context
from tests.support.waiting import wait_until

SIZE = 4
ACCOUNTS = 4

_hiring = threading.Lock()  # multiprocessing cannot start and join processes in several threads.


class Panel(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int) for name in ("step", "trap", "quit", "source", "target", "commits")
    ]


class Worker(Child):
    def __init__(self, lock, accounts, seed, journal, stale):
        with _hiring:
            self.panel = context.RawValue(Panel)
            super().__init__(work, lock, accounts, seed, journal, self.panel, stale)

    def kill(self):
        with _hiring:
            super().kill()

    @property
    def accounts(self):
        return [self.panel.source, self.panel.target]


class Crew:
    """Workers with accounts of their own, so that a fault on one crew holds up no other."""

    def __init__(self, number, lock, choices, folder, stale=None):
        self.accounts = range(number * ACCOUNTS + 1, (number + 1) * ACCOUNTS + 1)
        self.choices = choices
        self._number, self._lock, self._folder = number, lock, folder
        self._stale = stale
        self._serials = count()
        self.workers = []

    def __enter__(self):
        for _ in range(SIZE):
            self._hire()
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers:
            worker.kill()

    @contextmanager
    def caught_at(self, step):
        """Some worker, stopped at that step until the block ends."""
        worker = self.choices.choice(self.workers)
        worker.panel.trap = step
        worker.wait_paused()
        try:
            yield worker
        finally:
            if worker in self.workers:
                worker.resume()

    def waiter_behind(self, holder):
        def waiting():
            return [
                worker
                for worker in self.workers
                if worker.panel.step == Step.WAITING and set(worker.accounts) & set(holder.accounts)
            ]

        return wait_until(waiting)[0]

    def replace(self, worker):
        if worker.has_news():  # A kill must not hide a crash.
            worker.result()
        worker.kill()
        self.workers.remove(worker)
        self._hire()

    def await_progress(self):
        """Wait until every single worker has committed again."""
        before = {worker: worker.panel.commits for worker in self.workers}
        wait_until(lambda: all(worker.panel.commits > old for worker, old in before.items()))

    def dismiss(self):
        for worker in self.workers:
            worker.panel.quit = True
        for worker in self.workers:
            worker.result()

    def _hire(self):
        journal = self._folder / f"{self._number}-{next(self._serials)}.jsonl"
        seed = self.choices.random()
        self.workers.append(Worker(self._lock, self.accounts, seed, journal, self._stale))
