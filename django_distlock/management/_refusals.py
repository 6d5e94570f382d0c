"""Why ``distlock cancel`` found no waiting call with an id."""

from collections.abc import Collection
from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured

from django_distlock._lock import held_names, holders_of
from django_distlock._steering.calls import storable, with_ended
from django_distlock._steering.runs import is_claim, is_run
from django_distlock.exceptions import LockUnavailable

ALREADY_CANCELLED = "was already cancelled."
_STARTED = "has already started, so it was not cancelled."
_QUEUED = "is queued in the broker, and is no waiting call. Use Celery's revoke."
_UNKNOWN = "is not the id of a waiting call."


def refusals(task_ids: Collection[str]) -> dict[str, str]:
    """The end of a sentence for each id. The newest news of it counts, as a retry keeps its id."""
    reasons = {
        call.task_id: ALREADY_CANCELLED if call.is_cancelled else _STARTED
        for call in with_ended().filter(task_id__in=storable(task_ids)).order_by("id")
    }
    # A call that never had to wait has no row. A cancelled one may have left its claim behind.
    with suppress(LockUnavailable, ImproperlyConfigured):
        for held in holders_of(held_names() if task_ids else [], reports=False):
            if held.task_id and (is_run(held) or reasons.get(held.task_id) != ALREADY_CANCELLED):
                reasons[held.task_id] = _QUEUED if is_claim(held) else _STARTED
    return {task_id: reasons.get(task_id, _UNKNOWN) for task_id in task_ids}
