"""Whose a request is. A caller is a list of words, which is a stored format."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Model
from django.http import HttpRequest

from django_distlock.once import _sessions


def named(value: Any) -> list[str]:
    """The caller that ``caller=`` gave."""
    if isinstance(value, (str, int, UUID)) and not isinstance(value, bool) and value != "":
        return ["named", str(value)]
    if caller := _by_pk(value):
        return caller
    raise TypeError(
        f"caller= gave {value.__class__.__name__}, which names nobody. It must give text that is "
        "not empty, a whole number, a UUID or a saved model instance."
    )


def of(request: Any) -> list[list[str]]:
    """The request's caller, and then whoever else the same guest may have been."""
    if caller := _authenticated(request):
        return [caller]
    auth = getattr(request, "auth", None)
    if (
        getattr(getattr(request, "user", None), "is_authenticated", False)
        or getattr(request, "successful_authenticator", None)
        or (auth is not None and not getattr(auth, "is_anonymous", False))
    ):
        raise TypeError(
            "idempotent cannot tell who this authenticated caller is: request.user has no pk, and "
            "request.auth is neither a saved model instance nor text. Say who it is, as in "
            "@idempotent(caller=lambda request: request.user.id)."
        )
    # As sent: the view may start a session, of which a simultaneous repeat knows nothing.
    session = _cookie(request, settings.SESSION_COOKIE_NAME)
    csrf = _cookie(request, settings.CSRF_COOKIE_NAME)
    if not session:
        return [csrf]
    mark = _sessions.read_mark(request)
    # The first request may have come before the session began.
    earlier = [["mark", mark] if mark else [], csrf if _sessions.key_of(request) else []]
    return [session, *filter(None, earlier)]


def established(request: HttpRequest, caller: list[str]) -> list[list[str]]:
    """Who else ``caller`` will be, once they have the response of the view that has just run."""
    found = [_authenticated(request)]
    # An API may ignore the session that a guest was logged in to.
    if is_guest(caller) or not found[0]:
        found.append(guest := _next_guest(request))
        if guest[:1] == ["mark"]:  # A double click drops the cookie that would carry it.
            found.append(_cookie(request, settings.CSRF_COOKIE_NAME))
    return [each for each in found if each and each != caller]


def is_guest(caller: Sequence[str]) -> bool:
    return not caller or caller[0] in ("cookie", "mark")


def _authenticated(request: Any) -> list[str]:
    user, auth = getattr(request, "user", None), getattr(request, "auth", None)
    if getattr(user, "is_authenticated", False) and (caller := _by_pk(user)):
        return caller
    return ["auth", auth[:]] if isinstance(auth, str) and auth else _by_pk(auth)


def _by_pk(value: Any) -> list[str]:
    """For an instance, or a user with no row. A user is the same caller wherever it is found."""
    is_known = isinstance(value, Model) or getattr(value, "is_authenticated", False)
    if not is_known or getattr(value, "pk", None) in (None, ""):
        return []
    model = value._meta.concrete_model._meta.label if hasattr(value, "_meta") else ""
    return ["user", model, str(value.pk)]


def _cookie(request: Any, name: str) -> list[str]:
    return ["cookie", name, value] if (value := request.COOKIES.get(name)) else []


def _next_guest(request: HttpRequest) -> list[str]:
    session, sent = _sessions.of(request), request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    if sent and (session is None or _sessions.keeps_cookie(session, sent)):
        return []
    csrf = request.META.get("CSRF_COOKIE") or request.COOKIES.get(settings.CSRF_COOKIE_NAME)
    # A guest who is about to lose their only cookie gets a session, or they would be anybody.
    needs_session = settings.CSRF_USE_SESSIONS if csrf else sent
    if session is not None and (needs_session or not session.is_empty()):
        return ["mark", _sessions.write_mark(session)]
    return ["cookie", settings.CSRF_COOKIE_NAME, csrf] if csrf else []
