"""Finding, showing and cancelling the calls that wait. Only their table is read."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import reduce
from importlib import import_module
from operator import or_
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, Error
from django.db.models import F, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat, Replace

from django_distlock._lock import Holder
from django_distlock._support.database_time import EpochNow
from django_distlock._support.display import from_printable
from django_distlock.models import WaitingCall
from django_distlock.signals import logger

Calls = QuerySet[WaitingCall]

# Counting all of a long backlog would take longer than the rest of a page.
MOST_COUNTED = 5000

# Anything shorter, such as "42", is in too many ids by chance.
_SHORTEST_ID_START = 8
_MOST_LINES_TO_NAME = 200
_LINE_STARTS = tuple(WaitingCall.LINES.values())
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_RATE = re.compile(r"^rate:[^:]+:")


class Call(NamedTuple):
    id: int
    task_name: str
    task_id: str
    call: str
    line: str
    place: int | None  # Calls that are being sent do not wait for each other.
    waits_for: str
    limit: int
    rate: str
    sent: bool  # To the broker, as its turn has come.
    since: datetime | None  # Unknown if 0.2 stored it.
    waited: float | None


def matching(
    text: str = "", *, task: str = "", lines: Collection[str] = (), waits_for: str = ""
) -> Calls:
    """Line by line, each in its order. An index has that order, however many calls wait."""
    calls = WaitingCall.waiting().order_by("line", "id")
    if task:
        calls = calls.filter(task_name__in=storable([task]))
    if lines:
        calls = calls.filter(line__in=storable(lines))
    if waits_for:
        start = WaitingCall.LINES.get(waits_for)
        calls = calls.filter(line__startswith=start) if start else calls.none()
    return _search(calls, text.strip()) if text.strip() else calls


def _search(calls: Calls, text: str) -> Calls:
    """One phrase, with its escapes or without. "export(42)" finds ``export(42,)``."""
    shown = Concat("task_name", "call", output_field=TextField())
    calls = calls.alias(shown=Replace(shown, Value(",)"), Value(")"), output_field=TextField()))
    found = Q(pk__in=[])
    for phrase in storable({text, from_printable(text)}):
        # A row puts a space between a name and keyword arguments.
        for spelling in {phrase, re.sub(r"^(\S+) {", r"\1{", phrase)}:
            found |= Q(shown__icontains=spelling.replace(",)", ")"))
        is_long = len(phrase) >= _SHORTEST_ID_START
        found |= Q(task_id__startswith=phrase) if is_long else Q(task_id=phrase)
    return calls.filter(found)


def storable(texts: Collection[str]) -> list[str]:
    """A database refuses to look for what it cannot hold."""
    return [text for text in texts if not _UNSTORABLE.search(text)]


def described(calls: Calls) -> list[Call]:
    columns = ("id", "task_name", "task_id", "call", "line", "limit", "rate", "wakings", "since")
    rows = list(calls.annotate(waited=EpochNow() - F("since")).values(*columns, "waited"))
    places = dict(_places(rows))
    return [
        Call(
            waits_for=(cause := WaitingCall(line=row["line"]).waits_for),
            place=None if cause == "sending" else places[row["id"]],
            limit=row.pop("limit") * (cause == "limit"),  # A rate's line has a width there.
            rate=row.pop("rate").partition(" ")[0],  # Its name follows.
            sent=row.pop("wakings") > 0,
            since=(since := row.pop("since")) and datetime.fromtimestamp(since, UTC),
            **row,
        )
        for row in map(dict[str, Any], rows)
        if row["id"] in places  # Or it has only just left.
    ]


def _places(rows: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """By id, for these rows and all that are ahead of them."""
    lasts = {row["line"]: row["id"] for row in sorted(rows, key=lambda row: row["id"])}
    ahead = matching()
    if len(lasts) <= _MOST_LINES_TO_NAME:
        ends = (Q(line=line, id__lte=last) for line, last in lasts.items())
        ahead = ahead.filter(reduce(or_, ends, Q(pk__in=[])))
    counts = Counter[str]()
    for line, pk in ahead.values_list("line", "id"):
        counts[line] += 1
        yield pk, counts[line]


def with_ended() -> Calls:
    """Also the calls that have lately started or been cancelled."""
    return WaitingCall.objects.using(WaitingCall.waiting().db).defer("body")


def cancel(ids: Collection[int]) -> list[Any]:
    """Return a record of each call that still waited."""
    backlog, cancelling = _adapter("_backlog"), _adapter("_cancelling")
    try:
        # Outside any middleware's transaction: waking the line would wait for the rows it holds.
        with backlog.table(apart=True) as calls:
            cancelled = list(cancelling.cancel(calls.filter(id__in=ids)))
    except backlog.NoBacklog as error:
        raise DatabaseError(error) from error
    for call in cancelled:
        logger.warning("Cancelled the waiting call %s[%r].", call.task_name, call.task_id)
    return cancelled


def line_of(name: str) -> str:
    """The line in which calls wait for this lock, or for this rate."""
    return _RATE.sub("", name)


def counts_behind(names: Iterable[str]) -> dict[str, int]:
    """How many calls wait, by line. Only the lines of these locks are read."""
    lines = storable({line for line in map(line_of, names) if line.startswith(_LINE_STARTS)})
    counts: dict[str, int] = {}
    for start in range(0, len(lines), _MOST_LINES_TO_NAME):
        counts |= WaitingCall.count_by_line(line__in=lines[start : start + _MOST_LINES_TO_NAME])
    return counts


def wake_behind(evicted: Sequence[Holder]) -> None:
    """Send the calls that a force-release has made way for. If this fails, a sweep does it."""
    names = storable([line_of(held.name) for held in evicted if held.task_name or held.rate])
    behind = WaitingCall.waiting().filter(Q(line__in=names) | Q(run__in=names))
    try:
        if lines := list(behind.values_list("line", flat=True).distinct()):
            _adapter("_cancelling").wake(lines)
    except (Error, ImproperlyConfigured) as error:
        logger.debug("The calls that wait for %r are left to a worker. %s", names, error)


def _adapter(module: str) -> Any:
    try:
        return import_module(f"django_distlock.celery.{module}")
    except ImportError as error:
        raise ImproperlyConfigured(f"This needs Celery, which is missing here: {error}") from error
