"""The table of waiting calls. It decides their order, and which copy of a call runs.

A call waits in a *line*, which is the name of the lock that it needs first. A *ticket* marks one
copy of its message. Each function is one or two statements in autocommit, and safe to repeat.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from django.apps import apps
from django.db import Error, IntegrityError, connections, router
from django.db.models import Max, QuerySet

from django_distlock._support.runtime import runtime
from django_distlock.celery._connections import KeptConnections

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall


class NoBacklog(Exception):
    """The table cannot be used now. A write may or may not have been stored."""


class Waiting(NamedTuple):
    """A row without its message, which may be large."""

    id: int
    key: str
    task_id: str
    run: str
    limit: int
    wakings: int
    wake_after: float


def park(key: str, **fields: Any) -> None:
    """A copy of a known call changes nothing."""
    with _table() as calls:
        try:
            calls.create(key=key, **fields)
        except IntegrityError:
            if not calls.filter(key=key).exists():
                raise


def park_again(key: str, ticket: str, **fields: Any) -> bool:
    """A call that was woken in vain keeps its place. False if another copy has ended the wait."""
    with _table() as calls:
        afresh = {"ticket": "", "wakings": 0, "wake_after": 0, "forget_after": None}
        return bool(calls.filter(key=key, ticket__in=["", ticket]).update(**fields, **afresh))


def take(key: str, ticket: str, new_ticket: str, memory: float) -> bool:
    """End the wait. False if another copy has done so. The row stays, to refuse later copies."""
    with _table() as calls:
        emptied = {"line": "", "run": "", "body": b"", "forget_after": time.time() + memory}
        row = calls.filter(key=key, ticket__in=["", ticket])
        return bool(row.update(ticket=new_ticket, **emptied))


def knows(key: str) -> bool:
    with _table() as calls:
        return calls.filter(key=key).exists()


def line_of(key: str) -> str:
    with _table() as calls:
        return calls.filter(key=key).values_list("line", flat=True).first() or ""


def lines_of_twins(run: str) -> set[str]:
    with _table() as calls:
        return set(calls.filter(run=run).values_list("line", flat=True).distinct())


def lines_of_tasks(task_names: Collection[str]) -> dict[str, int]:
    """With the highest limit in each."""
    with _table() as calls:
        waiting = calls.filter(line__gt="", task_name__in=task_names)
        return dict(waiting.values_list("line").annotate(Max("limit")))


def first_in(line: str, count: int, after: int = 0, but: Collection[str] = ()) -> list[Waiting]:
    """``but`` leaves out the calls of those runs.

    In SQL, as every message under a backlog asks this, and the ORM takes five times as long.
    """
    with _table() as calls, connections[calls.db].cursor() as cursor:
        quote = cursor.db.ops.quote_name
        columns, table = ", ".join(map(quote, Waiting._fields)), quote(calls.model._meta.db_table)
        where = "line = %s AND id > %s" + " AND run <> %s" * len(but)
        query = f"SELECT {columns} FROM {table} WHERE {where} ORDER BY id LIMIT {count:d}"
        cursor.execute(query, [line, after, *but])
        return [Waiting(*row) for row in cursor.fetchall()]


def begin_waking(call: Waiting, patience: float) -> "WaitingCall | None":
    """The whole row, unless someone else has got here first."""
    with _table() as calls:
        row = calls.filter(id=call.id, ticket="")
        unchanged = row.filter(wakings=call.wakings, wake_after=call.wake_after)
        if unchanged.update(wakings=call.wakings + 1, wake_after=time.time() + patience):
            return row.first()
        return None


def undo_waking(call: Waiting) -> None:
    with _table() as calls:
        calls.filter(id=call.id).update(wakings=call.wakings, wake_after=0)


def forget_started() -> None:
    with _table() as calls:
        calls.model.delete_started(calls.db)


def disconnect() -> None:
    """For a thread that runs no tasks, and so has nobody to close its connection."""
    runtime().part(KeptConnections).close_idle()
    for connection in connections.all(initialized_only=True):
        with suppress(Error):
            if not connection.in_atomic_block:
                connection.close()


@contextmanager
def _table() -> Iterator["QuerySet[WaitingCall]"]:
    """Any failure counts, such as a router's, since the call can still wait in the broker."""
    connection = None
    try:
        # Found late, as tasks may be imported before the apps are loaded.
        model = apps.get_model("django_distlock", "WaitingCall")
        calls = model.objects.using(router.db_for_write(model))
        with runtime().part(KeptConnections).standing_in(calls.db):
            connection = connections[calls.db]
            if connection.in_atomic_block or not connection.get_autocommit():
                raise NoBacklog("A transaction is open around the task, and might be rolled back.")
            yield calls
    except NoBacklog:
        raise
    except Exception as error:
        if connection and isinstance(error, Error):
            with suppress(Error):
                connection.close_if_unusable_or_obsolete()  # So that the next try reconnects.
        raise NoBacklog(f"{type(error).__name__}: {error}") from error
