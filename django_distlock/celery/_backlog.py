"""The table of waiting calls. It decides their order, and which copy of a call runs.

A call waits in a *line*, which is the name of the lock that it needs first. A *ticket* marks one
copy of its message. Each function is one or two statements in autocommit, and safe to repeat.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from django.apps import apps
from django.db import Error, IntegrityError, connections, router, transaction
from django.db.models import Max, Min, QuerySet

from django_distlock._support.database_time import EpochNow
from django_distlock._support.runtime import runtime
from django_distlock.celery._connections import KeptConnections, is_in_transaction

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall

R = TypeVar("R")

# Lines that are no lock's name. ``WaitingCall.LINES`` has the same beginnings.
BURST = "task-burst:"
OUTBOX = "task-commit:"
CANCELLED = "cancelled"  # Until the call's result has been stored.

_MOST_DOUBLINGS = 4


class NoBacklog(Exception):
    """The table cannot be used now. A write may or may not have been stored."""


class Waiting(NamedTuple):
    """A row without its message, which may be large."""

    id: int
    key: str
    task_name: str
    task_id: str
    run: str
    limit: int
    wakings: int
    rate: str
    due_in: float  # It is not sent, or sent again, before then.


def patience(lease: float, times_sent: int) -> float:
    """A message that does not start may be lost, or only be in a long queue."""
    return float(lease * 2 ** min(times_sent, _MOST_DOUBLINGS))


def new_ticket() -> str:
    return secrets.token_hex(8)


def park(key: str, **fields: Any) -> bool:
    """A copy of a known call changes nothing. False if that call's wait has ended."""
    with table() as calls:
        try:
            calls.create(key=key, since=EpochNow(), **fields)
        except IntegrityError:
            if not (known := calls.filter(key=key).values_list("ticket").first()):
                raise
            return not known[0]
        return True


def park_again(key: str, ticket: str, **fields: Any) -> bool:
    """A call that was woken in vain keeps its place. False if another copy has ended the wait."""
    with table() as calls:
        afresh = {"ticket": "", "wakings": 0, "wake_after": 0, "forget_after": None}
        return bool(calls.filter(key=key, ticket__in=["", ticket]).update(**fields, **afresh))


def take(key: str, ticket: str, new_ticket: str, memory: float) -> bool:
    """End the wait. False if another copy has done so. The row stays, to refuse later copies."""
    with table() as calls:
        row = calls.filter(key=key, ticket__in=["", ticket])
        return bool(row.update(ticket=new_ticket, **emptied(memory)))


def emptied(memory: float) -> dict[str, Any]:
    blanks = {"line": "", "run": "", "call": "", "body": b"", "burst": None}
    return blanks | {"forget_after": EpochNow() + memory}


def knows(key: str) -> bool:
    with table() as calls:
        return calls.filter(key=key).exists()


def line_of(key: str) -> str:
    with table() as calls:
        return calls.filter(key=key).values_list("line", flat=True).first() or ""


def is_waiting(run: str, task_id: str) -> bool:
    with table(apart=True) as calls:
        return calls.filter(run=run, task_id=task_id, ticket="").exists()


def lines_of_twins(run: str) -> list[str]:
    """Those in which calls wait for their turn."""
    lines = _distinct("line", 100, run=run)
    return [line for line in lines if line != CANCELLED and not line.startswith(OUTBOX)]


def runs_in(line: str, most: int) -> list[str]:
    return _distinct("run", most, line=line)


def rates_in(line: str, most: int) -> list[str]:
    return _distinct("rate", most, line=line)


def _distinct(column: str, most: int, **where: str) -> list[str]:
    """It hops through an index, where DISTINCT would read every row."""
    found: list[str] = []
    with table() as calls:
        values = calls.filter(**where).order_by(column).values_list(column, flat=True)
        while len(found) < most:
            value = (values.filter(**{f"{column}__gt": found[-1]}) if found else values).first()
            if value is None:
                break
            found.append(value)
    return found


def lines_of_tasks(task_names: Collection[str], due_within: float) -> dict[str, int]:
    """With the highest limit in each. Bursts that end later are left out."""
    with table() as calls:
        waiting = calls.filter(line__gt="", task_name__in=task_names).values_list("line")
        lines = waiting.annotate(most=Max("limit"), due_in=Min("wake_after") - EpochNow())
        return {
            line: limit
            for line, limit, due_in in lines
            if due_in < due_within or not line.startswith(BURST)
        }


def first_in(
    line: str,
    count: int,
    after: int = 0,
    *,
    run: str = "",
    but_runs: Collection[str] = (),
    but_rates: Collection[str] = (),
) -> list[Waiting]:
    """In SQL, as every message under a backlog asks this, and the ORM takes five times as long."""
    with table() as calls, connections[calls.db].cursor() as cursor:
        quote = cursor.db.ops.quote_name
        columns = [
            *map(quote, Waiting._fields[:-1]),
            f"wake_after - {EpochNow.SQL[cursor.db.vendor]}",
        ]
        where = "line = %s AND id > %s" + " AND run = %s" * bool(run)
        where += " AND run <> %s" * len(but_runs) + " AND rate <> %s" * len(but_rates)
        cursor.execute(
            f"SELECT {', '.join(columns)} FROM {quote(calls.model._meta.db_table)} "
            f"WHERE {where} ORDER BY id LIMIT {count:d}",
            [line, after, *filter(None, [run]), *but_runs, *but_rates],
        )
        return [Waiting(*row) for row in cursor.fetchall()]


def begin_waking(key: str, wakings: int, lease: float) -> "WaitingCall | None":
    """The whole row, unless someone else has got here first or it is not due. A burst ends here."""
    with table() as calls:
        row = calls.filter(key=key, ticket="")
        due = row.filter(wakings=wakings, wake_after__lte=EpochNow())
        again = EpochNow() + patience(lease, wakings)
        if due.update(wakings=wakings + 1, wake_after=again, burst=None):
            return row.first()
        return None


def undo_waking(key: str, wakings: int) -> None:
    with table() as calls:
        calls.filter(key=key).update(wakings=wakings, wake_after=0)


def forget_started() -> None:
    with table() as calls:
        calls.model.delete_started(calls.db)


def disconnect(*, kept_too: bool = True) -> None:
    """For a thread that runs no tasks, and so has nobody to close its connection."""
    if kept_too:
        runtime().part(KeptConnections).close_idle()
    for connection in connections.all(initialized_only=True):
        with suppress(Error):
            if not connection.in_atomic_block:
                connection.close()


def off_the_loop(function: Callable[[], R]) -> R:
    """Async code calls ``delay`` and ``revoke`` too, which block it as they always have."""

    def call() -> R:
        try:
            return function()
        finally:
            connections.close_all()

    if not asyncio._get_running_loop():
        return function()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def all_calls() -> "QuerySet[WaitingCall]":
    # Found late, as tasks may be imported before the apps are loaded.
    model = apps.get_model("django_distlock", "WaitingCall")
    return model.objects.using(router.db_for_write(model))


@contextmanager
def table(*, apart: bool = False) -> Iterator["QuerySet[WaitingCall]"]:
    """Any failure counts, such as a router's, since the call can still wait in the broker.

    ``apart`` is for a sender. On SQLite it joins an open transaction, which it could not outwait.
    """
    connection = None
    try:
        calls = all_calls()
        with runtime().part(KeptConnections).standing_in(calls.db):
            connection = connections[calls.db]
            if (is_joined := is_in_transaction(connection)) and not apart:
                raise NoBacklog("A transaction is open around the task, and might be rolled back.")
            with transaction.atomic(calls.db) if is_joined else nullcontext():
                yield calls
    except NoBacklog:
        raise
    except Exception as error:
        if connection and isinstance(error, Error) and not connection.in_atomic_block:
            with suppress(Error):
                connection.close_if_unusable_or_obsolete()  # So that the next try reconnects.
        raise NoBacklog(f"{type(error).__name__}: {error}") from error
