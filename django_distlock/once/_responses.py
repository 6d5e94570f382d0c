"""A response as a record's result, and back. This is a stored format."""

import json
from base64 import b64decode, b64encode
from typing import Any

from django.http import HttpRequest, HttpResponse

LARGEST_BODY = 1024 * 1024

# What decorators such as csp_override leave on a response, for middleware to make headers from.
_MARKS = ("_csp_", "xframe_options_exempt")


def freeze(request: HttpRequest, response: Any, fingerprint: str) -> str:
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
    nonce = getattr(request, "_csp_nonce", None)  # Django's and django-csp's. False until used.
    return json.dumps(
        {
            "fingerprint": fingerprint,
            "status": response.status_code,
            "headers": headers,
            "body": b64encode(response.content).decode(),
            "nonce": str(nonce) if nonce else "",
            "marks": {
                name: mark for name, mark in vars(response).items() if name.startswith(_MARKS)
            },
        },
        default=lambda value: sorted(value) if isinstance(value, set) else str(value),
    )


def replay(request: HttpRequest, stored: str, fingerprint: str) -> HttpResponse | None:
    """None if the stored response answered another request."""
    first = json.loads(stored)
    if first["fingerprint"] != fingerprint:
        return None
    response = HttpResponse(b64decode(first["body"]), status=first["status"])
    del response["Content-Type"]  # A 204 may have had none.
    for name, text in {**first["headers"], "Idempotent-Replayed": "true"}.items():
        response[name] = text
    vars(response).update(first.get("marks", {}))
    if first.get("nonce"):  # The body is fixed, so nobody can add a script to it that has this.
        vars(request)["_csp_nonce"] = first["nonce"]
    return response
