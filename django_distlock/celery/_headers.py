"""What a message says of itself. The headers are a stored format."""

import json
from typing import Any

from kombu.utils import json as wire_json

from django_distlock._support.display import shortened
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import run_name

KEY = "distlock_key"  # The digest of its run's name.
LIMIT = "distlock_limit"  # The digest of its limit's name.
SENT = "distlock_sent"  # When the call was made. It tells apart calls with one id.
TICKET = "distlock_ticket"  # "key:ticket", once it has been woken.
DEFERRALS = "distlock_deferrals"
SERIALIZER = "distlock_serializer"


def carry(value: Any) -> Any:
    """The value as JSON carries it to a worker: tuples become lists, and keys strings."""
    return json.loads(wire_json.dumps(value))


def message_identity(task_id: str, retries: int | None, nesting: int | None) -> str:
    """A retry and a replacement keep the id, but are new messages. A deferral is not."""
    return f"{task_id}:{retries or 0}:{nesting or 0}"


def message_of(task: Any, request: Any, digest: str, sent: str = "") -> Message:
    """``request`` is a task's context, or the dict that it is made from."""
    identity = message_identity(*map(request.get, ("id", "retries", "replaced_task_nesting")))
    return Message(run_name(task.name, digest), identity, sent)


def call_of(headers: Any) -> str:
    """The arguments as Celery shows them, so that what a project masks stays masked."""
    parts = (headers.get("argsrepr"), headers.get("kwargsrepr"))
    return shortened(" ".join(str(part) for part in parts if part not in (None, "()", "[]", "{}")))


def read(request: Any, name: str) -> Any:
    """Protocol 2 spreads headers over the request, and a header named "headers" hides them."""
    return request.get(name) or (request.get("headers") or {}).get(name)


def ticket_of(request: Any) -> tuple[str, str]:
    """Its row's key and its ticket, or two empty strings."""
    key, _, ticket = (read(request, TICKET) or "").partition(":")
    return key, ticket
