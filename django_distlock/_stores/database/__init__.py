"""The database store: a row for each name, changed by compare-and-swap."""

from django.core import checks

from django_distlock._stores.base import Chore, Handoff, Listener, OnHandoff
from django_distlock._stores.database.backlog import Backlog
from django_distlock._stores.database.guesses import Guesser
from django_distlock._stores.database.session import Session
from django_distlock._stores.database.sweeper import Sweeper
from django_distlock._stores.database.tables.base import TIMEOUT, Change, Table
from django_distlock.exceptions import LockUnavailable


class DatabaseStore:
    title = "The database"
    timeout = TIMEOUT
    paces_renewals = True

    def __init__(self, table: Table, prefix: str) -> None:
        self.hands_over_directly = table.knows_who_listens
        self._table = table
        self._prefix = prefix
        self._sweeper = Sweeper(table)
        self._backlog = Backlog()
        self._guesser = Guesser(table, self._backlog)
        self._local_waiters: dict[str, OnHandoff] = {}

    def session(self) -> Session:
        shared = (self._sweeper, self._backlog, self._guesser)
        return Session(self._table, self._prefix, *shared, self._deliver)

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        self._local_waiters[process_id] = on_handoff
        self._backlog.process_id = process_id
        self._table.local_processes.add(process_id)
        return self._table.listener(process_id, on_handoff, on_change)

    def keys_beside(self, cache_alias: str) -> None:
        return None

    def check_deployment(self) -> list[checks.CheckMessage]:
        try:
            # It stores nothing, but a replica refuses it, as does a lack of rights.
            list(self._table.write([Change("", 1, "", "", 0, 0, 0, 0, ())], (0, 0), TIMEOUT))
        except LockUnavailable as error:
            hint = 'Check the alias in DISTLOCK["DATABASE"], and migrate that database.'
            return [checks.Warning(str(error), hint=hint, id="distlock.W032")]
        return self._table.warnings()

    def close(self) -> None:
        self._table.close()

    def _deliver(self, process_id: str, handoff: Handoff) -> None:
        """A waiter in the releasing process needs no message, and so no database that has them."""
        if on_handoff := self._local_waiters.get(process_id):
            on_handoff(handoff)
