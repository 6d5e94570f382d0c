"""A revoked call stands for no twin, from the moment that ``revoke()`` returns.

Celery only broadcasts a revocation, and a worker acts on it when the message is due. So the
revoking process also leaves a mark in the store. The next sender finds it there, and so does a
worker that was started after the broadcast, when a waiting call's turn comes.
"""

from functools import wraps
from typing import Any

from celery import states
from celery.app.control import Control
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from kombu.utils.functional import maybe_list

from django_distlock._stores.operations import Mark, ReadMark
from django_distlock._unique.messages import Twin, ask, tolerating_outage

_MEMORY = 3 * 3600  # As long as a worker's.


def was_revoked(task: Any, twin: Twin) -> bool:
    if twin.state == "cooling":
        return False
    if is_marked(twin.task_id):
        return True
    # For a revocation from outside the project, such as Flower's.
    if twin.state == "running" or isinstance(task.backend, (DisabledBackend, RPCBackend)):
        return False
    return bool(task.backend.get_state(twin.task_id) == states.REVOKED)


def is_marked(task_id: str) -> bool:
    return ask(ReadMark(*_mark_of(task_id))) != [None]


def _mark_of(task_id: object) -> tuple[str, str]:
    return f"task-revoked:{task_id}", "revoked"


def _marking(revoke: Any) -> Any:
    @wraps(revoke)
    def revoke_and_mark(self: Control, task_id: Any, *args: Any, **kwargs: Any) -> Any:
        replies = revoke(self, task_id, *args, **kwargs)
        marks = [Mark(*_mark_of(each), "finished", _MEMORY) for each in maybe_list(task_id) or ()]
        with tolerating_outage("revoked calls"):
            ask(*marks)
        return replies

    return revoke_and_mark


# Every way to revoke by id leads here, and Celery sends no signal in the revoking process.
Control.revoke = _marking(Control.revoke)  # type: ignore[method-assign]
