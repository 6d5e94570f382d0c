"""Finishes a view's response now. Its framework would do so after the transaction has ended."""

from contextlib import suppress
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.utils.module_loading import import_string

from django_distlock.once import _ninja
from django_distlock.once._requests import plain_request


def finished(request: Any, result: Any, arguments: dict[str, Any]) -> Any:
    """A refusal is not stored, so it is left to be rendered as usual."""
    is_response = isinstance(result, HttpResponseBase)
    response = result if is_response else _ninja.response_from(request, result, arguments)
    if response is None:
        raise TypeError(f"The view returned {result!r} rather than a response.")
    if response.status_code >= 400:
        return response
    if not isinstance(request, HttpRequest) and hasattr(response, "data"):
        view = request.parser_context["view"]
        response = view.finalize_response(request, response, *view.args, **view.kwargs)
    if not callable(getattr(response, "render", None)):
        return response
    # A view that is called directly, as in a test, has no middleware.
    hooks = _template_hooks(tuple(settings.MIDDLEWARE)) if request.resolver_match else []
    for hook in hooks:
        response = hook(plain_request(request), response)
    response = response.render()
    if hooks:
        response.render = None  # So that Django does not call them again.
    return response


@cache
def _template_hooks(middleware: tuple[str, ...]) -> list[Any]:
    """Each ``process_template_response``, in Django's order. A view cannot reach the handler's."""
    hooks = []
    for kind in map(import_string, reversed(middleware)):
        if hasattr(kind, "process_template_response"):
            with suppress(MiddlewareNotUsed):
                hook = kind(lambda request: None).process_template_response
                hooks.append(async_to_sync(hook) if iscoroutinefunction(hook) else hook)
    return hooks
