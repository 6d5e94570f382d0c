"""What makes two calls the same. Digests, names and headers are a stored format."""

import json
from hashlib import sha256
from typing import Any

from kombu.utils import json as wire_json

from django_distlock._core.scopes import current_tenant
from django_distlock._unique.messages import shortened

KEY_HEADER = "distlock_key"
DEFERRALS_HEADER = "distlock_deferrals"
SERIALIZER_HEADER = "distlock_serializer"


def wire_form(value: Any, what: str) -> Any:
    """The value as JSON carries it to a worker: tuples become lists, and keys strings."""
    try:
        return json.loads(wire_json.dumps(value))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{what} has no stable form, so twins cannot be recognised: {error}. "
            "Pass a JSON value, such as a primary key, or leave it out with unique_on."
        ) from None


def digest_of(key: Any) -> str:
    """It includes the tenant, so that one tenant's call never stands for another's."""
    canonical = json.dumps(key, sort_keys=True, separators=(",", ":"))
    if tenant := current_tenant():
        canonical += json.dumps(tenant)
    return sha256(canonical.encode()).hexdigest()[:32]


def lock_name(task_name: str, digest: str) -> str:
    return f"task:{task_name}:{digest}"


def message_identity(task_id: str, retries: int | None, nesting: int | None) -> str:
    """A retry and a replacement keep the id, but are new messages. A deferral is not."""
    return f"{task_id}:{retries or 0}:{nesting or 0}"


def call_of(headers: Any) -> str:
    """The arguments as Celery shows them, so that what a project masks stays masked."""
    parts = (headers.get("argsrepr"), headers.get("kwargsrepr"))
    return shortened(" ".join(str(part) for part in parts if part not in (None, "()", "[]", "{}")))


def header(request: Any, name: str) -> Any:
    return (request.headers or {}).get(name)
