"""A revoked call stands for no twin, from the moment that ``revoke()`` returns.

Celery only broadcasts a revocation, and a worker acts on it when the message is due. So the
revoking process also leaves a mark in the store. The next sender finds it there, and so does a
worker that was started after the broadcast, when a waiting call's turn comes.
"""

from typing import Any

from celery import states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend

from django_distlock._patches.celery import after_revoke
from django_distlock._tasks.messages import Twin
from django_distlock._tasks.store import mark, marks, tolerating_outage

_MEMORY = 3 * 3600  # As long as a worker's.


def is_void(task: Any, twin: Twin) -> bool:
    if twin.state == "cooling":
        return False
    if is_revoked(twin.task_id):
        return True
    # For a revocation from outside the project, such as Flower's.
    if twin.state == "running" or isinstance(task.backend, (DisabledBackend, RPCBackend)):
        return False
    return bool(task.backend.get_state(twin.task_id) == states.REVOKED)


def is_revoked(task_id: str) -> bool:
    return any(marks([f"task-revoked:{task_id}"], "revoked"))


def _mark_revoked(task_ids: list[str]) -> None:
    with tolerating_outage("revoked calls"):
        mark((f"task-revoked:{each}" for each in task_ids), "revoked", "finished", _MEMORY)


after_revoke(_mark_revoked)
