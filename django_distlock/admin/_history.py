"""Force-releases and cancellations in the admin's log."""

import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import DatabaseError, connections, router
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_distlock._lock import Holder
from django_distlock._support.display import duration, printable
from django_distlock.admin._keys import Choice, key_of
from django_distlock.admin._page import Page
from django_distlock.models import HeldLock, WaitingCall
from django_distlock.signals import logger

Outcome = Literal["stored", "postponed", "refused"]

_SQLITE_PATIENCE_MS = 300
_RETRY = 0.2


class HistoryPage(Page):
    def get(self, request: HttpRequest) -> HttpResponse:
        query, model = request.GET.get("q", ""), self.model_admin.model
        title = _("Force-releases") if model is HeldLock else _("Cancellations")
        context = {"title": title, "original": title, "query": query}
        return self.render("history", context | self.paginate(search(model, query)))


def record_releases(
    user: Any,
    evicted: Iterable[Sequence[Holder]],
    unanswered: Iterable[Sequence[Holder]],
    reason: str,
) -> Outcome:
    """Each is a holder, followed by its place if it is a run under a limit."""
    entries = [
        LogEntry(
            object_id=key_of(held.name),
            object_repr=printable(held.name)[:200],
            action_flag=CHANGE,
            change_message=_describe(verb, held, places),
        )
        for verb, rows in (("Force-released", evicted), ("May have force-released", unanswered))
        for held, *places in rows
    ]
    return _record(HeldLock, user, entries, reason)


def record_cancellations(user: Any, calls: Iterable[Any], reason: str, verb: str) -> Outcome:
    entries = [
        LogEntry(
            object_id=printable(call.task_id),
            object_repr=printable(f"{call.task_name} {call.task_id}")[:200],
            action_flag=DELETION,
            change_message=printable(f"{verb} the task {call.task_name} {call.task_id}."),
        )
        for call in calls
    ]
    return _record(WaitingCall, user, entries, reason)


def _record(model: Any, user: Any, entries: list[LogEntry], reason: str) -> Outcome:
    """Unless the entries are stored at once, the application's log gets them too.

    None has a task's arguments, which belong in no log.
    """
    if not entries:
        return "stored"
    for entry in entries:
        entry.user_id = user.pk
        entry.change_message += f" Reason: {reason}" if reason else ""
    try:
        with _impatient_on_sqlite():
            _store(model, entries)
    except DatabaseError as error:
        texts = [entry.change_message for entry in entries]
        logger.error("The admin's log refused (%s) %r by %r.", error, texts, user.get_username())
        if not _is_busy(error):
            return "refused"
        # SQLite has one writer, and that may be the very holder that was just evicted.
        threading.Thread(target=_store_in_time, args=[model, entries], daemon=True).start()
        return "postponed"
    return "stored"


def search(model: Any, query: str = "") -> QuerySet[LogEntry]:
    """Newest first."""
    options = model._meta
    entries = LogEntry.objects.filter(
        content_type__app_label=options.app_label, content_type__model=options.model_name
    )
    if query := query.strip():
        users: Any = LogEntry._meta.get_field("user").related_model
        # An entry has a name's escapes, and no database takes every character that they stand for.
        text = query if query.isprintable() else printable(query)
        by_user = Q(**{f"user__{users.USERNAME_FIELD}__icontains": text})
        entries = entries.filter(Q(change_message__icontains=text) | by_user)
    return entries.select_related("user").order_by("-action_time", "-pk")


def recent(name: str, key: str) -> QuerySet[LogEntry]:
    as_place = Q(change_message__contains=printable(_place(name)))
    return search(HeldLock).filter(Q(object_id=key) | as_place)[:10]


def released_by(user: Any, choices: Collection[Choice]) -> set[Choice]:
    """Those that this user has evicted before, as when a form is sent twice."""
    with suppress(DatabaseError):
        keys = {choice.key for choice in choices}
        entries = search(HeldLock).filter(user=user, object_id__in=keys)
        texts = list(entries.values_list("object_id", "change_message")[: len(choices)])
        return {
            choice
            for choice in choices
            if any(key == choice.key and _token(choice.token) in text for key, text in texts)
        }
    return set()


def _store(model: Any, entries: Sequence[LogEntry]) -> None:
    content_type = ContentType.objects.get_for_model(model)
    for entry in entries:
        if entry.pk is None:
            entry.content_type_id = content_type.pk  # A router may not relate a replica's row.
            entry.save()


def _store_in_time(model: Any, entries: Sequence[LogEntry]) -> None:
    try:
        while entries[-1].pk is None:
            try:
                _store(model, entries)
            except DatabaseError as error:
                if not _is_busy(error):
                    raise
                time.sleep(_RETRY)
    finally:
        connections.close_all()


def _is_busy(error: DatabaseError) -> bool:
    """It does not import sqlite3, which some builds of Python lack."""
    return getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")


@contextmanager
def _impatient_on_sqlite() -> Iterator[None]:
    connection = connections[router.db_for_write(LogEntry)]
    if connection.vendor != "sqlite":
        yield
        return
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout = {_SQLITE_PATIENCE_MS}")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual}")


def _token(token: int) -> str:
    return f", with token {token}."


def _place(name: str) -> str:
    return f" and its place in “{name}”"


def _describe(verb: str, held: Holder, places: Sequence[Holder]) -> str:
    if held.rate:
        hold = f"a rate of {held.rate}"
    elif held.cooldown:
        hold = held.describe_hold()
    else:
        hold = f"held for {duration(held.held_for)} by {held.describe()}"
    also = "".join(_place(place.name) for place in places)
    task = f", for the task {held.task_name} {held.task_id}".rstrip() if held.task_name else ""
    return printable(f"{verb} “{held.name}”{also}, {hold}{task}{_token(held.token)}")
