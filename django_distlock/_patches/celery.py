"""Celery sends no signal when a task is revoked that no worker has."""

from collections.abc import Callable
from typing import Any

from kombu.utils.functional import maybe_list

from django_distlock._patches.wrapping import wrap

Callback = Callable[[Any, list[str]], None]  # Gets the app and the ids.


def before_revoke(callback: Callback) -> None:
    """Wrap ``Control.revoke``, to which every way of revoking by id leads."""

    def revoke(original: Any, control: Any, /, task_id: Any, *args: Any, **kwargs: Any) -> Any:
        callback(control.app, list(maybe_list(task_id) or ()))
        return original(control, task_id, *args, **kwargs)

    wrap("celery.app.control:Control.revoke", revoke)


def after_revoke_in_worker(callback: Callback) -> None:
    """For a revocation by a program that has not imported this app, such as Flower."""

    def revoke(original: Any, state: Any, task_ids: Any, /, *args: Any, **kwargs: Any) -> Any:
        reply = original(state, task_ids, *args, **kwargs)
        callback(state.app, list(task_ids))
        return reply

    wrap("celery.worker.control:_revoke", revoke)
