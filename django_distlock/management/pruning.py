import time

from django.db import connections, transaction

from django_distlock.models import Fence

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
