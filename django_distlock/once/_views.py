from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, overload

from django.utils.translation import gettext as _

from django_distlock._core.options import Default, require_flags
from django_distlock._support.durations import Duration
from django_distlock._support.responses import error_response
from django_distlock.exceptions import LockBusy
from django_distlock.once import _placement, _responses
from django_distlock.once._records import (
    KEEP,
    Record,
    Terms,
    require_plain_function,
    site_of,
    terms_of,
)
from django_distlock.once._requests import LONGEST_KEY, key_of, plain_request, submission_of

View = TypeVar("View", bound=Callable[..., Any])

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")


@overload
def idempotent(view: View, /) -> View: ...


@overload
def idempotent(
    *,
    required: bool = ...,
    keep: Duration = ...,
    using: str | None = ...,
    wait: Duration | None = ...,
) -> Callable[[View], View]: ...


def idempotent(
    view: Any = None,
    /,
    *,
    required: bool = False,
    keep: Duration = KEEP,
    using: str | None = None,
    wait: Duration | Default | None = Default.SETTING,
) -> Any:
    """Run a view once for each idempotency key, and answer a repeat with the first response.

    The key is the ``Idempotency-Key`` header, or the field of ``{% idempotency_key %}``. The view
    runs in a fenced transaction, which an exception or a status from 400 rolls back.

    Args:
        view: A function view, or a handler such as ``post``. Put every check that a repeat
            must pass too, such as ``login_required``, above this decorator.
        required: Answer 400 to an unsafe request that has no key, rather than run the view.
        keep: How long a key is remembered, in seconds or as a ``timedelta``.
        using: The database that the view writes to. By default, "default".
        wait: How long a repeat waits for the first request, before it is answered with 409.
            None waits for ever. By default, the WAIT setting.
    """
    require_flags(required=required)
    decorate = partial(_decorate, required=required, terms=terms_of(keep, using, wait))
    return decorate if view is None else decorate(view)


def _decorate(view: Any, required: bool, terms: Terms) -> Any:
    _placement.check_view(view)
    require_plain_function("idempotent", view)

    @wraps(view)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        request, call = _placement.find_request(view, args), partial(view, *args, **kwargs)
        if request.method in _SAFE_METHODS:
            return call()
        key = key_of(request)
        if len(key) > LONGEST_KEY:
            detail = _("An idempotency key can have up to 255 characters.")
            return _refuse(request, 400, "idempotency_key_too_long", detail)
        if key:
            return _answer(request, key, call, terms, site_of(view))
        if required:
            detail = _("This request needs an Idempotency-Key header.")
            return _refuse(request, 400, "idempotency_key_missing", detail)
        return call()

    return wrapper


def _answer(request: Any, key: str, call: Callable[[], Any], terms: Terms, site: str) -> Any:
    submission = submission_of(request, key)
    record = Record("idempotent", submission.identity, terms)
    response = None

    def run_view() -> str | None:
        nonlocal response
        response = call()
        _placement.check_response(request, response)
        if getattr(response, "status_code", 0) < 400:
            response = _responses.rendered(request, response)
        if response.status_code >= 400:
            return None
        return _responses.freeze(response, submission.fingerprint)

    try:
        stored = record.read_or_run(run_view, site, note=f"{request.method} {request.path}")
    except LockBusy as error:
        if not record.is_refused_by(error):
            raise
        detail = _("This request is still being worked on. Try again in a moment.")
        busy = _refuse(request, 409, "idempotency_key_in_use", detail)
        busy["Retry-After"] = "1"
        return busy
    if response is None:
        response = _responses.replay(str(stored), submission.fingerprint)
    if response is None:
        detail = _("This idempotency key has been used for a different request.")
        return _refuse(request, 422, "idempotency_key_reused", detail)
    return response


def _refuse(request: Any, status: int, code: str, detail: str) -> Any:
    return error_response(plain_request(request), status, code, detail)
