from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from django_distlock.store.daemon import STOP, Daemon
from django_distlock.store.link import Link, Replies
from django_distlock.store.scripts import Call

_BATCH = 500


class Courier(Daemon):
    """Runs calls for event loops, and for threads that find every link in use.

    Whatever is waiting goes out as one pipeline, in order: a release that follows a cancelled
    request cannot overtake it.
    """

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def submit(self, calls: Sequence[Call], deliver: Callable[[Replies], object]) -> None:
        self.send((calls, deliver))

    def step(self, inbox: "SimpleQueue[Any]") -> bool:
        jobs = [inbox.get()]
        while jobs[-1] is not STOP and len(jobs) < _BATCH and not inbox.empty():
            jobs.append(inbox.get())
        stopping = jobs[-1] is STOP
        if stopping:
            jobs.pop()
        replies = iter(self._link.run([call for calls, _ in jobs for call in calls]))
        for calls, deliver in jobs:
            deliver([next(replies) for _ in calls])
        return not stopping

    def finish(self) -> None:
        self._link.close()
