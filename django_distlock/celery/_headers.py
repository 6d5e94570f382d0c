"""What a message says of itself. The headers are a stored format."""

import json
from hashlib import sha256
from typing import Any

from celery.app.task import Context
from kombu.utils import json as wire_json

from django_distlock._support.display import shortened
from django_distlock._support.text import encode
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import run_name

KEY = "distlock_key"  # The digest of its run's name.
LIMIT = "distlock_limit"  # The digest of its limit's name.
SENT = "distlock_sent"  # When the call was made. It tells apart calls with one id.
TICKET = "distlock_ticket"  # "key:ticket", once it has been woken.
DEFERRALS = "distlock_deferrals"
SERIALIZER = "distlock_serializer"
RATE = "distlock_rate"  # The digest of its rate's name.
BURST = "distlock_burst"  # It only tells the workers that a burst has begun.
STAND_IN = "distlock_stand_in"  # When the message that it stands in for expires, or "inf".

# These are true of one message, and not of a copy or a retry.
OF_ONE_MESSAGE = (DEFERRALS, TICKET, BURST, STAND_IN)


def carry(value: Any) -> Any:
    """The value as JSON carries it to a worker: tuples become lists, and keys strings."""
    return json.loads(wire_json.dumps(value))


def message_identity(task_id: str, retries: int | None, nesting: int | None) -> str:
    """A retry and a replacement keep the id, but are new messages. A deferral is not."""
    return f"{task_id}:{retries or 0}:{nesting or 0}"


def message_of(task_name: str, request: Any, digest: str, sent: str = "") -> Message:
    """``request`` is a task's context, or the dict that it is made from."""
    identity = message_identity(*map(request.get, ("id", "retries", "replaced_task_nesting")))
    return Message(run_name(task_name, digest), identity, sent)


def row_key(message: Message, sent: str) -> str:
    """In the table of waiting calls."""
    return sha256(encode(f"{message.name} {message.identity} {sent}")).hexdigest()


def call_of(headers: Any) -> str:
    """The arguments as Celery shows them, so that what a project masks stays masked."""
    parts = (headers.get("argsrepr"), headers.get("kwargsrepr"))
    return shortened(" ".join(str(part) for part in parts if part not in (None, "()", "[]", "{}")))


def read(request: Any, name: str) -> Any:
    """Protocol 2 spreads headers over the request, and a header named "headers" hides them."""
    return request.get(name) or (request.get("headers") or {}).get(name)


def unnest(fields: dict[str, Any]) -> None:
    """Sentry adds a header named "headers", which would hide all the others from the task."""
    if isinstance(nested := fields.get("headers"), dict):
        fields["headers"] = (Context(fields | {"headers": None}).headers or {}) | nested


def ticket_of(request: Any) -> tuple[str, str]:
    """Its row's key and its ticket, or two empty strings."""
    key, _, ticket = (read(request, TICKET) or "").partition(":")
    return key, ticket
