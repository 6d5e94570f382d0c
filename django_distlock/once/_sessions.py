"""Follows a session through a view, which may start it, end it or change its cookie."""

import secrets
from typing import Any

from django.contrib.sessions.backends import db, signed_cookies
from django.contrib.sessions.backends.base import SessionBase
from django.db import router
from django.db.models import Model

# Middleware makes the cookie after the commit, so a record knows a new session by this entry.
_MARK = "_distlock_guest"


def of(request: Any) -> SessionBase | None:
    session = getattr(request, "session", None)
    return session if isinstance(session, SessionBase) else None


def key_of(request: Any) -> str | None:
    return getattr(of(request), "session_key", None)


def read_mark(request: Any) -> str | None:
    """This loads the session, which then has no key if it has expired."""
    return None if (session := of(request)) is None else session.get(_MARK)


def write_mark(session: SessionBase) -> str:
    return str(session.setdefault(_MARK, secrets.token_urlsafe(16)))


def keeps_cookie(session: SessionBase, sent: str) -> bool:
    """A signed cookie changes whenever any page writes to the session."""
    return session.session_key == sent and not isinstance(session, signed_cookies.SessionStore)


def mend_after_rollback(request: Any, key_before: str | None) -> None:
    """A session's changes outlive a refusal, though its rows were rolled back with the work."""
    session: Any = of(request)
    if key_of(request) == key_before:
        return
    if isinstance(session, db.SessionStore):
        if key_before:
            session.delete(key_before)
        # Middleware then saves it under a new key, and does not look for the row that has gone.
        session._session_key = None
    if isinstance(user := getattr(request, "user", None), Model):
        model = user._meta.model
        if not model._base_manager.using(router.db_for_write(model)).filter(pk=user.pk).exists():
            session.flush()  # The next user to sign up may get that pk.
