"""Refuses a place for ``idempotent`` in which a replay would skip a check that it can see."""

import inspect
from functools import partial
from typing import Any

from django.http import HttpRequest

from django_distlock._lock.name_templates import view_class_of
from django_distlock.once import _ninja

_BEFORE_REST_FRAMEWORK = (
    "Here idempotent would run before REST framework's authentication, permissions and "
    "throttles, and a replay would skip them. Put it on the handler, such as post() or create(), "
    "or below @api_view."
)
_BEFORE_ACCESS_CHECK = (
    "Here idempotent would run before the view's login or permission check, and a replay would "
    "skip it. Put it below such decorators, and on a class's post() rather than on all of it."
)
_BEFORE_NINJA = (
    "Here idempotent would run before django-ninja's authentication, or not at all. Put it on "
    "the handler, below @api.post, and not in decorate_view."
)
_BEFORE_AUTHENTICATION = (
    "request.auth was set below idempotent, so a replay would skip authentication. Put "
    "idempotent on the handler, below whatever authenticates the request."
)


def check_view(view: Any) -> None:
    if isinstance(view, type):
        raise TypeError(
            f"idempotent decorates a handler such as {view.__name__}.post, not a class."
        )
    if _checks_access(view):
        raise TypeError(_BEFORE_ACCESS_CHECK)
    if _ninja.is_outside_handler(view):
        raise TypeError(_BEFORE_NINJA)
    if view_class := view_class_of(view):
        _check_whole_class(view_class)


def find_request(view: Any, args: tuple[Any, ...]) -> Any:
    """It is the first argument of a function, and the second of a method."""
    position = next((n for n, each in enumerate(args[:2]) if _is_request(each)), None)
    if position is None:
        raise TypeError("idempotent decorates a view, whose first argument is the request.")
    request, owner = args[position], args[0] if position else _owner_of(view)
    is_whole = getattr(view, "__name__", "") == "dispatch" or _is_api_view(type(owner))
    if is_whole and owner is not None and isinstance(request, HttpRequest):
        _check_whole_class(type(owner))
    return request


def check_response(request: Any, response: Any, auth_before: Any) -> None:
    """A wrapper can hide a framework's view, but not what that view leaves behind."""
    if isinstance(request, HttpRequest) and hasattr(response, "accepted_renderer"):
        raise TypeError(_BEFORE_REST_FRAMEWORK)
    if auth_before is None and getattr(request, "auth", None) is not None:
        raise TypeError(_BEFORE_AUTHENTICATION)


def _check_whole_class(view_class: Any) -> None:
    if _is_api_view(view_class):
        raise TypeError(_BEFORE_REST_FRAMEWORK)
    handlers = (getattr(view_class, name, None) for name in ("post", "put", "patch", "delete"))
    if hasattr(view_class, "handle_no_permission") or any(map(_checks_access, handlers)):
        raise TypeError(_BEFORE_ACCESS_CHECK)


def _checks_access(view: Any) -> bool:
    """Django's login_required, permission_required and user_passes_test leave this mark."""
    return hasattr(view, "login_url")


def _is_api_view(view_class: type) -> bool:
    return hasattr(view_class, "perform_authentication")  # REST framework may not be installed.


def _is_request(value: object) -> bool:
    is_wrapper = hasattr(type(value), "successful_authenticator")
    return is_wrapper or isinstance(value, HttpRequest)


def _owner_of(view: Any) -> Any:
    """The instance whose method ``method_decorator`` has handed over, as a partial."""
    bound = inspect.unwrap(view, stop=lambda each: isinstance(each, partial))
    return getattr(bound.func, "__self__", None) if isinstance(bound, partial) else None
