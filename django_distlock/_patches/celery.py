"""Celery sends no signal in the process that revokes a task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery.app.control import Control
from kombu.utils.functional import maybe_list


def after_revoke(callback: Callable[[list[str]], None]) -> None:
    """Wrap ``Control.revoke``, to which every way of revoking by id leads. It gets the ids."""
    revoke: Any = Control.revoke

    @wraps(revoke)
    def revoke_and_tell(self: Control, task_id: Any, *args: Any, **kwargs: Any) -> Any:
        replies = revoke(self, task_id, *args, **kwargs)
        callback(maybe_list(task_id) or [])
        return replies

    Control.revoke = revoke_and_tell  # type: ignore[method-assign]
