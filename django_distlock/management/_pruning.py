import time

from django.db import connections, router, transaction

from django_distlock._support.database_time import DatabaseNow
from django_distlock.models import Fence, OnceRecord, WaitingCall

BATCH = 500


def prune_fences(using: str, age: float) -> int:
    """Delete the rows last stamped over ``age`` seconds ago, and return how many.

    A holder whose row is gone cannot confirm it and rolls back, so no update can be lost.
    """
    # A token is the time of its grant, in microseconds.
    old = Fence.objects.using(using).filter(token__lt=int((time.time() - age) * 1e6))
    deleted, last = 0, ""
    # In key order, so that the table is read once though tokens have no index.
    while batch := list(
        old.filter(pk__gt=last).order_by("pk").values_list("pk", flat=True)[:BATCH]
    ):
        last = batch[-1]
        with transaction.atomic(using):
            if connections[using].features.has_select_for_update_skip_locked:
                # Waiting for a row that is in use could deadlock with its holder.
                idle = old.filter(pk__in=batch).select_for_update(skip_locked=True)
                batch = list(idle.values_list("pk", flat=True))
            deleted += old.filter(pk__in=batch).delete()[0]
    return deleted


def prune_once_records(using: str) -> int:
    """Delete the records that are past their ``keep``, and return how many."""
    expired = OnceRecord.objects.using(using).filter(expires_at__lte=DatabaseNow())
    deleted = 0
    while batch := list(expired.values_list("pk", flat=True)[:BATCH]):
        # Still filtered by time, since a call may have stored a new record under the key.
        deleted += expired.filter(pk__in=batch).delete()[0]
    return deleted


def prune_started_calls(using: str) -> int:
    """Workers do this as they go, but the last of them leaves some behind."""
    if not router.allow_migrate_model(using, WaitingCall):
        return 0
    return WaitingCall.delete_started(using)
