"""A process's way to its store: a few sessions, shared by any number of threads and tasks."""

import secrets
from collections.abc import Callable, Sequence
from itertools import count

from django_distlock._stores.base import Replies, Session, Store
from django_distlock._stores.operations import Operation
from django_distlock._support.clock import Clock
from django_distlock._support.runtime import runtime
from django_distlock._support.threads import STOP, Daemon, Inbox
from django_distlock.exceptions import LockUnavailable

_DIRECT_SESSIONS = 2
_BATCH = 500


class Client:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.runtime = runtime()
        self.process_id = secrets.token_urlsafe(12)
        self.idle_sessions = [store.session() for _ in range(_DIRECT_SESSIONS)]
        self.dispatcher = Dispatcher(store.session())
        self._serials = count()

    def new_owner(self) -> str:
        """An id for one acquisition, which is what makes a repeated operation harmless."""
        return f"{self.process_id}.{next(self._serials)}"

    def close(self) -> None:
        self.dispatcher.stop()
        for session in self.idle_sessions.copy():
            session.close()
        self.store.close()


class Dispatcher(Daemon):
    """Runs operations for event loops, and for threads that find every session in use.

    Whatever is waiting goes out as one batch, in order: a release that follows a cancelled
    request cannot overtake it.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def submit(self, operations: Sequence[Operation], deliver: Callable[[Replies], object]) -> None:
        self.send((operations, deliver))

    def step(self, inbox: Inbox) -> bool:
        jobs = [inbox.get()]
        while jobs[-1] is not STOP and len(jobs) < _BATCH and not inbox.empty():
            jobs.append(inbox.get())
        stopping = jobs[-1] is STOP
        if stopping:
            jobs.pop()
        batch = [operation for operations, _ in jobs for operation in operations]
        replies = iter(run_unattended(self._session, batch))
        for operations, deliver in jobs:
            deliver([next(replies) for _ in operations])
        return not stopping

    def finish(self) -> None:
        self._session.close()


def run_unattended(
    session: Session, operations: Sequence[Operation], timeout: float | None = None
) -> Replies:
    """For a background thread, where an exception would reach nobody: it becomes the replies."""
    try:
        return session.run(operations, timeout)
    except Exception as cause:
        error = LockUnavailable(f"The lock store could not be used: {cause!r}")
        error.__cause__ = cause
        return [error] * len(operations)
