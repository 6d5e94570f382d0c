"""Lets a transaction commit only while the leases over it stand, and frees those that it kept."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

from django.db.backends.base.base import BaseDatabaseWrapper

from django_distlock._leases import confirming
from django_distlock._leases.actors import current_actor
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.releasing import release
from django_distlock._lock.holds import (
    TRUSTED_FOR,
    Hold,
    Holdings,
    anyone_holds,
    enclosing_holdings,
    holdings_of,
)
from django_distlock._lock.transactions.covers import covers, open_covers
from django_distlock._lock.transactions.progress import progress
from django_distlock._support.clock import monotonic
from django_distlock.exceptions import LockError, LockLost


@dataclass
class _Kept:
    holds: dict[Hold, None] = field(default_factory=dict)
    # Those whose success is undone by a rollback, with the savepoints that it happened in.
    successes: dict[Hold, list[str]] = field(default_factory=dict)


_kept: WeakKeyDictionary[BaseDatabaseWrapper, _Kept] = WeakKeyDictionary()
# The connections whose COMMIT can go by an answer that the store has just given.
_checked: WeakSet[BaseDatabaseWrapper] = WeakSet()
_FRESH_FOR = 0.02
_NAMES_PER_ANSWER = 200  # A question about more takes longer, so its answer serves longer.


def keep(hold: Hold, connection: BaseDatabaseWrapper, *, succeeded: bool) -> None:
    """Until the connection's transaction ends."""
    kept = _kept.get(connection) or _kept.setdefault(connection, _Kept())
    if hold not in kept.holds:
        kept.holds[hold] = None
        hold.users += 1
    if succeeded:
        kept.successes.setdefault(hold, list(connection.savepoint_ids))


def check_during(connection: BaseDatabaseWrapper, last_statement: Callable[[], None]) -> None:
    """Ask the store about the leases while the transaction's last statement runs.

    The COMMIT that follows need not ask again, unless the statement was slow.
    """
    took: list[float] = []
    errors: list[BaseException] = []
    grants = [hold.grant for hold in _holds_over(connection)]
    now = grants[0].client.clock.now if grants else monotonic

    def run() -> None:
        started = now()
        try:
            last_statement()
        except BaseException as error:  # The store's reply has to be read first.
            errors.append(error)
        took.append(now() - started)

    confirming.confirm(grants, run)
    if not took:
        run()
    if errors:
        raise errors.pop()
    if took[0] < _FRESH_FOR:
        _checked.add(connection)


def before_commit(connection: BaseDatabaseWrapper) -> None:
    """Raises to turn the commit into a rollback."""
    holds = _holds_over(connection)
    if connection not in _checked:
        confirming.confirm([hold.grant for hold in holds])
    _refuse_if_lost(holds)


def is_watching() -> bool:
    """Whether the statements that are sent from here matter."""
    return bool(
        anyone_holds() or covers.get() or ((request := progress.get()) and request.is_in_view)
    )


def on_statement(connection: BaseDatabaseWrapper, transaction_began: int) -> None:
    for cover in covers.get():
        if transaction_began < cover.began:
            cover.enclosing.add(connection)


def require_using(connection: BaseDatabaseWrapper, transaction_began: float) -> None:
    """A block that was given no database may have been meant for this one, which is not its own."""
    for fences in (holdings.fences for holdings in _own_holdings() if holdings.fences):
        (using, began), alias = fences[-1], connection.alias
        if using is None and began < transaction_began and alias not in dict(fences):
            raise LockError(
                f"This block's transaction is on 'default', so its write to {alias!r} would not be "
                f"rolled back with it. Pass using={alias!r}, or using='default' if that is meant."
            )


def before_write(connection: BaseDatabaseWrapper) -> None:
    """Raises to refuse a write in autocommit. Nearly always, its cost is one look at the clock."""
    over = _holdings_over(connection)
    doubted = [each for each in over if each.clock.now() >= each.trusted_until]
    for holdings in doubted:
        grants = [hold.grant for hold in holdings.holds()]
        confirming.confirm(grants)
        until = holdings.clock.now() + TRUSTED_FOR * max(1, len(grants) / _NAMES_PER_ANSWER)
        holdings.trusted_until = min([until, *(each.deadline for each in grants)])
        if any(grant.lost for grant in grants):
            holdings.doubt()
    _refuse_if_lost(_holds_over(connection) if doubted else ())


def _refuse_if_lost(holds: Sequence[Hold]) -> None:
    for hold in holds:
        if hold.grant.lost:
            raise LockLost(hold.grant.name, rolled_back=not hold.has_commits)
    for cover in covers.get():
        cover.check_not_orphaned(current_actor())


def on_stored(connection: BaseDatabaseWrapper, has_work: bool = True) -> None:
    """A commit or an autocommit write is being sent."""
    over = _holdings_over(connection)
    for holdings in over:
        holdings.commits += 1
    if (request := progress.get()) and (over or (has_work and request.is_in_view)):
        request.committed = True


def on_undone(connection: BaseDatabaseWrapper, savepoint: str | None = None) -> None:
    """The transaction, or what followed a savepoint, has been rolled back."""
    if savepoint is None:
        for holdings in _holdings_over(connection):
            holdings.rollbacks += 1
    if _kept and (kept := _kept.get(connection)):
        for hold, savepoints in list(kept.successes.items()):
            if savepoint is None or savepoint in savepoints:
                hold.grant.successor = hold.grant.terms.fallback
                del kept.successes[hold]


def after_transaction(connection: BaseDatabaseWrapper) -> None:
    _checked.discard(connection)
    if _kept and (kept := _kept.pop(connection, None)):
        finish(release(BLOCKING, [hold.grant for hold in kept.holds if hold.drop()]))


def _own_holdings() -> list[Holdings]:
    """Under async_to_sync, a thread's own holds cover what a task sends back to it."""
    actors = {current_actor(), threading.current_thread()}
    return [each for actor in actors if (each := holdings_of(actor))] + enclosing_holdings()


def _kept_holds(connection: BaseDatabaseWrapper) -> list[Hold]:
    return list(kept.holds) if _kept and (kept := _kept.get(connection)) else []


def _holdings_over(connection: BaseDatabaseWrapper) -> set[Holdings]:
    if not anyone_holds():
        return set()
    found = {*_own_holdings(), *(hold.holdings for hold in _kept_holds(connection))}
    return found | {cover.holdings for cover in open_covers() if cover.holdings}


def _holds_over(connection: BaseDatabaseWrapper) -> list[Hold]:
    if not anyone_holds():
        return []
    holds = [hold for holdings in _own_holdings() for hold in holdings.holds()]
    holds += _kept_holds(connection)
    holds += [hold for cover in open_covers() for hold in cover.holds()]
    return [h for h in dict.fromkeys(holds) if not (h.grant.ended or h.grant.inherited)]
