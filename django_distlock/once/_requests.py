"""What makes two requests the same: their key, their caller and their content."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.core.files import File
from django.http import HttpRequest, QueryDict, RawPostDataException
from django.utils.datastructures import MultiValueDict

from django_distlock.once._records import digest_of

HEADER = "Idempotency-Key"
FIELD = "idempotency_key"
LONGEST_KEY = 255

_URLENCODED, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


@dataclass(frozen=True)
class Submission:
    identity: str  # Requests with one identity share one record.
    fingerprint: str  # If it differs from the record's, the key has been used for something else.


def plain_request(request: Any) -> HttpRequest:
    """Django's own request, which REST framework wraps in one of its own."""
    plain: HttpRequest = request if isinstance(request, HttpRequest) else request._request
    return plain


def key_of(request: Any) -> str:
    if key := _header_key(request):
        return key
    is_form = plain_request(request).content_type in (_URLENCODED, _MULTIPART)
    fields = _content(request) if is_form else None
    return str(fields.get(FIELD, "")) if isinstance(fields, dict) else ""


def submission_of(request: Any, key: str) -> Submission:
    content = json.dumps(_comparable(_content(request)), default=str)
    fingerprint = digest_of(request.method, request.get_full_path(), content)
    caller = _caller(request)
    # The browser's Back button brings a form back with its key, and the visitor may then edit it.
    key_names_content = caller and _header_key(request)
    # Credentials that gave no user, as an API key does, still tell callers apart.
    credentials = "" if caller and caller[0] == "user" else request.headers.get("Authorization", "")
    identity = digest_of(caller, credentials, key, "" if key_names_content else fingerprint)
    return Submission(identity, fingerprint)


def _header_key(request: Any) -> str:
    value: str = request.headers.get(HEADER, "").strip()
    quoted = re.fullmatch(r'"(.*)"', value)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else value


def _caller(request: Any) -> list[str]:
    user: Any = getattr(request, "user", None)
    if getattr(user, "is_authenticated", False) and getattr(user, "pk", None) is not None:
        model = user._meta.concrete_model._meta.label if hasattr(user, "_meta") else ""
        return ["user", model, str(user.pk)]
    # As sent: the view may start a session, of which a simultaneous repeat knows nothing.
    for name in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME):
        if cookie := request.COOKIES.get(name):
            return ["cookie", name, cookie]
    return []


def _content(request: Any) -> Any:
    """Read so that the view can read it again."""
    plain = plain_request(request)
    is_parsed_by_framework = plain is not request
    if plain.content_type == _MULTIPART:
        if is_parsed_by_framework:
            return request.data
        if plain.method == "POST":
            fields: Any = plain.POST.copy()
            fields.update(plain.FILES)
            return fields
        return plain.body.replace((plain.content_params or {}).get("boundary", "").encode(), b"")
    try:
        body = plain.body
    except (RawPostDataException, RequestDataTooBig):
        if is_parsed_by_framework:
            return request.data
        raise
    return QueryDict(body, encoding=plain.encoding) if plain.content_type == _URLENCODED else body


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = value.lists() if isinstance(value, MultiValueDict) else value.items()
        ignored = ("csrfmiddlewaretoken", FIELD)
        return dict(sorted((str(k), _comparable(v)) for k, v in pairs if k not in ignored))
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    if isinstance(value, File):
        content = sha256()
        for chunk in value.chunks():
            content.update(chunk)
        value.seek(0)
        return [value.name, content.hexdigest()]
    return sha256(value).hexdigest() if isinstance(value, bytes) else value
