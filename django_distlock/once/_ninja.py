"""What ``idempotent`` knows of django-ninja, which need not be installed."""

import inspect
import sys
from contextlib import suppress
from traceback import walk_stack
from typing import Any

from django.http import StreamingHttpResponse


def is_outside_handler(view: Any) -> bool:
    """Whether it is an operation with its authentication, or a handler that is routed already."""
    if getattr(view, "__module__", None) == "ninja.operation":
        return True
    # add_decorator() passes routed handlers too, and then routes to what it gets back.
    rerouters = ("_bind_operations", "_apply_decorators_to_operations")
    return hasattr(view, "_ninja_operation") and not _frames_of(*rerouters)


def resolve_annotations(wrapper: Any) -> None:
    """django-ninja would look for the names in quoted annotations in the wrapper's module."""
    if utils := sys.modules.get("ninja.signature.utils"):
        view = inspect.unwrap(wrapper, stop=lambda each: hasattr(each, "__signature__"))
        if inspect.isfunction(wrapper.__wrapped__):
            with suppress(Exception):  # Other views' annotations may be for type checkers only.
                wrapper.__signature__ = utils.get_typed_signature(view)


def response_from(request: Any, result: Any, arguments: dict[str, Any]) -> Any:
    """What the running operation would make of its handler's result, or None if there is none."""
    # Only the stack tells which it is: each mount of a router has its own copy of an operation.
    kind = getattr(sys.modules.get("ninja.operation"), "Operation", ())
    owners = (frame.f_locals.get("self") for frame in _frames_of("run"))
    operation: Any = next((each for each in owners if isinstance(each, kind)), None)
    if operation is None:
        return None
    if getattr(operation, "stream_format", None):
        return StreamingHttpResponse(result)
    response = arguments.get(operation.signature.response_arg)
    if response is None:
        response = operation.api.create_temporal_response(request)
    return operation._result_to_response(request, result, response)


def _frames_of(*names: str) -> list[Any]:
    return [f for f, _ in walk_stack(inspect.currentframe()) if f.f_code.co_name in names]
