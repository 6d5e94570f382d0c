"""Force-releases in the admin's log."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import DatabaseError, connections, router
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_distlock import models
from django_distlock._lock import Holder
from django_distlock._support.display import duration, printable
from django_distlock.admin._keys import Choice, key_of
from django_distlock.admin._page import Page
from django_distlock.signals import logger

_SQLITE_PATIENCE_MS = 300
_RETRY = 0.2


class HistoryPage(Page):
    def get(self, request: HttpRequest) -> HttpResponse:
        query, title = request.GET.get("q", ""), _("Force-releases")
        context = {"title": title, "original": title, "query": query}
        return self.render("history", context | self.paginate(search(query)))


def record(
    user: Any, evicted: Sequence[Holder], reason: str
) -> Literal["stored", "postponed", "refused"]:
    """Unless the entries are stored at once, the application's log gets them too."""
    entries = [
        LogEntry(
            user_id=user.pk,
            object_id=key_of(held.name),
            object_repr=printable(held.name)[:200],
            action_flag=CHANGE,
            change_message=_describe(held, reason),
        )
        for held in evicted
    ]
    try:
        with _impatient_on_sqlite():
            _store(entries)
    except DatabaseError as error:
        texts = [entry.change_message for entry in entries]
        logger.error("The admin's log refused (%s) %r by %r.", error, texts, user.get_username())
        if not _is_busy(error):
            return "refused"
        # SQLite has one writer, and that may be the very holder that was just evicted.
        threading.Thread(target=_store_in_time, args=[entries], daemon=True).start()
        return "postponed"
    return "stored"


def search(query: str = "") -> QuerySet[LogEntry]:
    """Newest first."""
    options = models.HeldLock._meta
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


def recent(key: str) -> QuerySet[LogEntry]:
    return search().filter(object_id=key)[:10]


def released_by(user: Any, choices: Collection[Choice]) -> set[Choice]:
    """Those that this user has evicted before, as when a form is sent twice."""
    with suppress(DatabaseError):
        entries = search().filter(user=user, object_id__in={choice.key for choice in choices})
        texts = list(entries.values_list("object_id", "change_message")[: len(choices)])
        return {
            choice
            for choice in choices
            if any(key == choice.key and _token(choice.token) in text for key, text in texts)
        }
    return set()


def _store(entries: Sequence[LogEntry]) -> None:
    for entry in entries:
        if entry.pk is None:
            entry.content_type = ContentType.objects.get_for_model(models.HeldLock)
            entry.save()


def _store_in_time(entries: Sequence[LogEntry]) -> None:
    try:
        while entries[-1].pk is None:
            try:
                _store(entries)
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


def _describe(held: Holder, reason: str) -> str:
    """Without a task's arguments, which belong in no log."""
    if held.cooldown:
        hold = held.describe_hold()
    else:
        hold = f"held for {duration(held.held_for)} by {held.describe()}"
    task = f", for the task {held.task_name} {held.task_id}".rstrip() if held.task_name else ""
    text = printable(f"Force-released “{held.name}”, {hold}{task}{_token(held.token)}")
    return f"{text} Reason: {reason}" if reason else text
