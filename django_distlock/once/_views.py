from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, overload

from django.db import transaction
from django.utils.translation import gettext as _

from django_distlock._lock.options import Default, require_flags
from django_distlock._support.durations import Duration
from django_distlock._support.responses import error_response
from django_distlock.exceptions import LockBusy
from django_distlock.once import _callers, _ninja, _placement, _rendering, _responses, _sessions
from django_distlock.once._records import KEEP, Record, Rules, require_plain_function, site_of
from django_distlock.once._requests import LONGEST_KEY, Submission, key_of, plain_request

View = TypeVar("View", bound=Callable[..., Any])

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")


@overload
def idempotent(view: View, /) -> View: ...


@overload
def idempotent(
    *,
    required: bool = ...,
    caller: Callable[[Any], object] | None = ...,
    keep: Duration = ...,
    using: str | None = ...,
    wait: Duration | None = ...,
) -> Callable[[View], View]: ...


def idempotent(
    view: Any = None,
    /,
    *,
    required: bool = False,
    caller: Callable[[Any], object] | None = None,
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
        caller: A function of the request that says whose it is, as text, a number, a UUID or a
            model instance. By default the user, or else ``request.auth``, or else a guest.
        keep: How long a key is remembered, in seconds or as a ``timedelta``.
        using: The database that the view writes to. By default, "default".
        wait: How long a repeat waits for the first request, before it is answered with 409.
            None waits for ever. By default, the WAIT setting.

    Raises:
        TypeError: A replay would skip a check, the caller cannot be told, or the response streams.
        ValueError: The response's body is over 1 MB.
        TransactionManagementError: The view hid an error that spoiled its transaction.
        LockError: ``LockLost`` or ``LockUnavailable``, as from any lock.
    """
    require_flags(required=required)
    if caller is not None and not callable(caller):
        raise TypeError(f"caller must be a function of the request, not {caller!r}.")
    decorate = partial(_decorate, required=required, caller=caller, rules=Rules(keep, using, wait))
    return decorate if view is None else decorate(view)


def _decorate(view: Any, required: bool, caller: Any, rules: Rules) -> Any:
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
            return error_response(plain_request(request), 400, "idempotency_key_too_long", detail)
        if key:
            return _answer(request, key, caller, call, rules, site_of(view))
        if required:
            detail = _("This request needs an Idempotency-Key header.")
            return error_response(plain_request(request), 400, "idempotency_key_missing", detail)
        return call()

    _ninja.resolve_annotations(wrapper)
    return wrapper


def _answer(
    request: Any, key: str, caller_of: Any, call: "partial[Any]", rules: Rules, site: str
) -> Any:
    plain, submission = plain_request(request), Submission(request, key)
    callers = [_callers.named(caller_of(request))] if caller_of else _callers.of(request)
    identity, *others = map(submission.identity, callers)
    record = Record("idempotent", identity, rules, other_keys=others)
    if record.is_running_here():  # One handler calls another, as partial_update calls update.
        return call()
    response, auth = None, getattr(request, "auth", None)

    def run_view() -> str | None:
        nonlocal response
        result = call()
        _placement.check_response(request, result, auth)
        response = _rendering.finished(request, result, call.keywords)
        if response.status_code >= 400:
            return None
        if not caller_of and not transaction.get_rollback(rules.using):
            record.copy_to([*map(submission.identity, _callers.established(plain, callers[0]))])
        return _responses.freeze(plain, response, submission.fingerprint)

    stored, session_key = None, _sessions.key_of(plain)
    try:
        stored = record.read_or_run(run_view, site, note=f"{request.method} {request.path}")
    except LockBusy as error:
        if not record.is_refused_by(error):
            raise
        detail = _("This request is still being worked on. Try again in a moment.")
        busy = error_response(plain, 409, "idempotency_key_in_use", detail)
        busy["Retry-After"] = "1"
        return busy
    finally:
        if stored is None:
            _sessions.mend_after_rollback(plain, session_key)
    if response is None:
        response = _responses.replay(plain, str(stored), submission.fingerprint)
    if response is None:
        detail = _("This idempotency key has been used for a different request.")
        return error_response(plain, 422, "idempotency_key_reused", detail)
    return response
