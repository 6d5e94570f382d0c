"""A response as a record's result, and back. This is a stored format."""

import json
from base64 import b64decode, b64encode
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

LARGEST_BODY = 1024 * 1024


def rendered(request: Any, response: Any) -> Any:
    """Django and REST framework would render it later, when the transaction has ended."""
    if not isinstance(response, HttpResponseBase):
        raise TypeError(f"The view returned {response!r} rather than a response.")
    result: Any = response
    if not isinstance(request, HttpRequest) and hasattr(response, "data"):
        view = request.parser_context["view"]
        result = view.finalize_response(request, response, *view.args, **view.kwargs)
    return result.render() if hasattr(result, "render") else result


def freeze(response: Any, fingerprint: str) -> str:
    if response.streaming:
        raise TypeError(
            "idempotent cannot store a streaming response, so the view's work was rolled back. "
            "Redirect to a view that streams it."
        )
    if len(response.content) > LARGEST_BODY:
        raise ValueError(
            f"idempotent stores a response of up to 1 MB, and this one has "
            f"{len(response.content):,} bytes, so the view's work was rolled back."
        )
    headers = {name: text for name, text in response.items() if name.lower() != "set-cookie"}
    return json.dumps(
        {
            "fingerprint": fingerprint,
            "status": response.status_code,
            "headers": headers,
            "body": b64encode(response.content).decode(),
        }
    )


def replay(stored: str, fingerprint: str) -> HttpResponse | None:
    """None if the stored response answered another request."""
    first = json.loads(stored)
    if first["fingerprint"] != fingerprint:
        return None
    response = HttpResponse(b64decode(first["body"]), status=first["status"])
    del response["Content-Type"]  # A 204 may have had none.
    for name, text in {**first["headers"], "Idempotent-Replayed": "true"}.items():
        response[name] = text
    return response
