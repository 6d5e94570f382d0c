"""The results that a unique task's ``delay`` returns."""

from typing import Any

from celery.backends.rpc import RPCBackend
from kombu.utils.functional import LRUCache

from django_distlock.exceptions import LockError

_REMEMBERED = 1000


def own(result: Any) -> Any:
    result.duplicate = False
    if isinstance(backend := getattr(result, "backend", None), RPCBackend):
        _own_results(backend)[result.id] = result
    return result


def of_twin(task: Any, task_id: str, ignored: bool) -> Any:
    result = task.AsyncResult(task_id)
    result.duplicate, result.ignored = True, ignored
    if isinstance(task.backend, RPCBackend) and not ignored:
        first = _own_results(task.backend).get(task_id)
        result.get = result.wait = _refuse if first is None else first.get
    return result


def _own_results(backend: Any) -> Any:
    """rpc:// sends a result once, to the thread that made the call. Each has its own backend."""
    return vars(backend).setdefault("_distlock_results", LRUCache(_REMEMBERED))


def _refuse(*args: object, **kwargs: object) -> None:
    raise LockError(
        "This call was a duplicate, and rpc:// gives a result only to the thread that sent the "
        "first call. Use a result backend that stores results, or check result.duplicate."
    )
