"""Celery sends no signal in the process that revokes a task."""

from collections.abc import Callable
from typing import Any

from kombu.utils.functional import maybe_list

from django_distlock._patches.wrapping import wrap


def after_revoke(callback: Callable[[list[str]], None]) -> None:
    """Wrap ``Control.revoke``, to which every way of revoking by id leads. It gets the ids."""

    def revoke(original: Any, control: Any, /, task_id: Any, *args: Any, **kwargs: Any) -> Any:
        replies = original(control, task_id, *args, **kwargs)
        callback(maybe_list(task_id) or [])
        return replies

    wrap("celery.app.control:Control.revoke", revoke)
