from collections.abc import Sequence

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction

from django_distlock._leases import confirming
from django_distlock._lock.holds import Hold
from django_distlock._lock.transactions import fence, guard, hooks
from django_distlock._support.clock import next_moment
from django_distlock.exceptions import LockLost


class FencedTransaction:
    """The transaction of ``atomic=True``, which a stale holder cannot commit."""

    def __init__(self, using: str | None) -> None:
        self._given, self._using = using, using or DEFAULT_DB_ALIAS
        self._atomic = transaction.atomic(self._using)
        self._holds: Sequence[Hold] = ()
        self._stamped: list[Hold] = []
        self.connection = connections[self._using]
        self.is_outermost = not hooks.in_transaction(self.connection)

    def stamp(self, holds: Sequence[Hold]) -> None:
        """Outside a transaction this commits at once, so a paused holder blocks nobody."""
        self._holds = holds
        for hold in holds:
            # The enclosing block has read already. A new stamp could hide a writer since then.
            if self._using in hold.fenced_on:
                self._confirm(hold)
            else:
                self._stamp(hold)
                self._stamped.append(hold)

    def begin(self) -> None:
        self._atomic.__enter__()
        for hold in self._holds[:1]:
            hold.holdings.fences.append((self._given, next_moment()))
        for hold in self._stamped:
            hold.fenced_on[self._using] = next_moment()

    def reserve_sqlite(self) -> None:
        """A deferred SQLite transaction that reads first fails if anyone else writes meanwhile."""
        if self.connection.vendor == "sqlite":
            self._confirm_all()

    def confirm(self) -> None:
        if self.connection.needs_rollback:
            return
        if self.is_outermost:
            guard.check_during(self.connection, self._confirm_all)
        else:
            self._confirm_all()

    def blame_lost_lease(self, error: DatabaseError) -> None:
        """A stale holder may run into its successor's rows, as on a unique key."""
        confirming.confirm([hold.grant for hold in self._holds])
        for hold in self._holds:
            if hold.grant.lost:
                raise LockLost(hold.grant.name) from error

    def end(self, error: BaseException | None) -> None:
        for hold in self._holds[:1]:
            hold.holdings.fences.pop()
        for hold in self._stamped:
            hold.fenced_on.pop(self._using, None)
        if error is None:
            self._atomic.__exit__(None, None, None)
        else:
            self._atomic.__exit__(type(error), error, error.__traceback__)

    def _stamp(self, hold: Hold) -> None:
        grant = hold.grant
        name, owner = grant.name, grant.owner
        while (stored := fence.stamp(self.connection, name, grant.token, owner)) is not None:
            if not confirming.raise_token(grant, above=stored):
                raise LockLost(grant.name)

    def _confirm_all(self) -> None:
        for hold in self._holds:
            self._confirm(hold)

    def _confirm(self, hold: Hold) -> None:
        grant = hold.grant
        try:
            if not grant.lost and fence.confirm(self.connection, grant.name, grant.owner):
                return
        except DatabaseError as error:
            # Above READ COMMITTED, a successor's stamp shows as a failure to serialize.
            self.blame_lost_lease(error)
            raise
        grant.mark_lost()
        raise LockLost(grant.name)
