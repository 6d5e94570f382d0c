"""Force-releases in the admin's log."""

from collections.abc import Sequence
from typing import Any

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import DatabaseError
from django.db.models import QuerySet

from django_distlock import models
from django_distlock._stores.records import Holder
from django_distlock._support.display import duration, printable
from django_distlock.admin.keys import key_of
from django_distlock.signals import logger


def record(user: Any, evicted: Sequence[Holder], reason: str) -> bool:
    """Return false if the database refused, and the application's log has the entries instead."""
    try:
        for held in evicted:
            LogEntry.objects.create(
                user_id=user.pk,
                content_type=ContentType.objects.get_for_model(models.HeldLock),
                object_id=key_of(held.name),
                object_repr=printable(held.name)[:200],
                action_flag=CHANGE,
                change_message=_describe(held, reason),
            )
    except DatabaseError:
        # On SQLite, the holder that was just evicted may still be blocking every write.
        entries = [_describe(held, reason) for held in evicted]
        logger.exception("The admin's log refused entries by %r: %r", user.get_username(), entries)
        return False
    return True


def recent(key: str) -> QuerySet[LogEntry]:
    options = models.HeldLock._meta
    entries = LogEntry.objects.filter(
        content_type__app_label=options.app_label,
        content_type__model=options.model_name,
        object_id=key,
    )
    return entries.select_related("user")[:10]


def _describe(held: Holder, reason: str) -> str:
    text = printable(
        f"Force-released “{held.name}”, held for {duration(held.held_for)} "
        f"by {held.describe()}, with token {held.token}."
    )
    return f"{text} Reason: {reason}" if reason else text
