"""The real lock on a store in memory, for users' tests."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from django_distlock._leases.service import Service, ask, substitute
from django_distlock._lock.api import distlock
from django_distlock._lock.names import Target, name_of
from django_distlock._lock.scopes import final_names, given_name
from django_distlock._stores import open_memory_store
from django_distlock._stores.base import Replies, Session
from django_distlock._stores.operations import Acquire, Operation, Release
from django_distlock.exceptions import LockLost
from django_distlock.signals import lock_acquired

_PRETENDER = "a pretended holder"


@contextmanager
def fake_locks() -> Iterator["FakeLocks"]:
    """Run the real lock on an empty store in memory, whatever the settings say."""
    locks = FakeLocks()
    lock_acquired.connect(locks._record)
    try:
        with substitute(locks._service):
            yield locks
    finally:
        lock_acquired.disconnect(locks._record)


class FakeLocks:
    """What ``fake_locks()`` gives. ``names`` lists each name acquired so far, in order."""

    def __init__(self) -> None:
        store: Any = open_memory_store()
        self._pretended: list[str] = []
        new_session = store.session
        store.session = lambda: _ImpatientSession(new_session(), self._pretended)
        self._service = Service(store)
        self.names: list[str] = []

    @contextmanager
    def held_by_other(self, *names: Target, shared: bool = False) -> Iterator[None]:
        """Someone else holds these. Callers get ``LockBusy`` at once, whatever their ``wait``.

        Args:
            names: Strings or model instances.
            shared: Hold them as a reader, whom other readers can join.
        """
        lease = distlock(*names, shared=shared, wait=0, label=_PRETENDER, note=_PRETENDER).acquire()
        held = [grant.name for grant in lease._grants]
        self._pretended.extend(held)
        try:
            yield
        finally:
            for name in held:
                self._pretended.remove(name)
            with suppress(LockLost):  # The code under test may have force-released it.
                lease.release()

    def lose(self, name: Target) -> None:
        """End the leases on a name now, as a long pause would.

        Args:
            name: A string or a model instance. It is an ``AssertionError`` if nobody holds it.
        """
        text = name_of(name)
        wanted = {text, *final_names([text]), *final_names([text], scoped=True)}
        grants = [grant for grant in self._service.renewer.grants() if grant.name in wanted]
        if not grants:
            raise AssertionError(f"{text!r} is not held, so it cannot be lost.")
        for grant in grants:
            grant.mark_lost()
            ask(Release(grant.name, grant.owner))

    def assert_locked(self, *names: Target) -> None:
        """Each of ``names``, strings or model instances, has been acquired at least once."""
        if missing := [name for name in map(name_of, names) if name not in self.names]:
            raise AssertionError(f"{missing} were never locked. These were: {self.names}.")

    def assert_not_locked(self, *names: Target) -> None:
        """None of ``names``, strings or model instances, has been acquired."""
        if found := [name for name in map(name_of, names) if name in self.names]:
            raise AssertionError(f"{found} were locked.")

    def _record(self, *, name: str, label: str, **kwargs: Any) -> None:
        if label != _PRETENDER:
            self.names.append(given_name(name))


class _ImpatientSession:
    """Keeps callers out of the queue of a name whose holder is pretended."""

    def __init__(self, session: Session, pretended: list[str]) -> None:
        self._session = session
        self._pretended = pretended
        self.close = session.close

    def run(self, operations: Sequence[Operation], *options: Any) -> Replies:
        impatient = [
            replace(op, address=None)
            if isinstance(op, Acquire) and op.name in self._pretended
            else op
            for op in operations
        ]
        return self._session.run(impatient, *options)
