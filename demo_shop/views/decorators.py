from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

View = Callable[..., HttpResponse]


def posted_from(page: str, *arguments: str) -> Callable[[View], View]:
    """Like `require_POST`, but someone who reopens the address is led to the form's page.

    `page` is its URL's name, and `arguments` name those of the view that it takes too.
    """

    def decorate(view: View) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if request.method in ("GET", "HEAD"):
                return redirect(page, *(kwargs[name] for name in arguments))
            return require_POST(view)(request, **kwargs)

        return wrapper

    return decorate
