"""What makes two requests the same: their key and their content."""

import json
import re
from hashlib import sha256
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.core.files import File
from django.http import HttpRequest, QueryDict, RawPostDataException
from django.utils.datastructures import MultiValueDict

from django_distlock.once._callers import is_guest
from django_distlock.once._records import digest_of

HEADER = "Idempotency-Key"
FIELD = "idempotency_key"
LONGEST_KEY = 255

_CREDENTIALS = ("Authorization", "X-API-Key", "API-Key", "X-Auth-Token")
_URLENCODED, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


class Submission:
    def __init__(self, request: Any, key: str) -> None:
        content = json.dumps(_comparable(_content(request)), default=str)
        # If it differs from the record's, the key has been used for something else.
        self.fingerprint = digest_of(request.method, request.get_full_path(), content)
        self._key, self._is_header = key, bool(_header_key(request))
        authorization, *api_keys = (request.headers.get(name, "") for name in _CREDENTIALS)
        self._credentials = [authorization, *api_keys] if any(api_keys) else authorization

    def identity(self, caller: list[str]) -> str:
        """Requests with one identity share one record. This is a stored format."""
        # Credentials that nothing has checked yet still tell guests apart.
        credentials = self._credentials if is_guest(caller) else ""
        # The Back button brings a form back with its key, and the visitor may then edit it.
        content = "" if caller and self._is_header else self.fingerprint
        return digest_of(caller, credentials, self._key, content)


def plain_request(request: Any) -> HttpRequest:
    """Django's own request, which REST framework wraps in one of its own."""
    return request if isinstance(request, HttpRequest) else request._request


def key_of(request: Any) -> str:
    if key := _header_key(request):
        return key
    is_form = plain_request(request).content_type in (_URLENCODED, _MULTIPART)
    fields = _content(request) if is_form else None
    return str(fields.get(FIELD, "")) if isinstance(fields, dict) else ""


def _header_key(request: Any) -> str:
    value: str = request.headers.get(HEADER, "").strip()
    quoted = re.fullmatch(r'"(.*)"', value)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else value


def _content(request: Any) -> Any:
    """Read so that the view can read it again."""
    plain = plain_request(request)
    is_parsed_by_framework = plain is not request
    if plain.content_type == _MULTIPART:
        if is_parsed_by_framework:
            return request.data
        if plain.method != "POST":
            try:
                boundary = (plain.content_params or {}).get("boundary", "")
                return plain.body.replace(boundary.encode(), b"")
            except RawPostDataException:
                if not (plain.POST or plain.FILES):  # django-ninja's middleware fills these.
                    raise
        fields: Any = plain.POST.copy()
        fields.update(plain.FILES)
        return fields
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
