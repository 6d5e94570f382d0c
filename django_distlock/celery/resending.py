"""Sends a received message again as it was: after a pause, or from the table of waiting calls."""

from functools import partial
from typing import TYPE_CHECKING, Any

from kombu import serialization

from django_distlock._unique.backlog import NoBacklog
from django_distlock._unique.waking import Waker
from django_distlock.celery import keys

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall

_DEFAULT_VISIBILITY_TIMEOUT = 3600
# From this count, the pause of a released worker is over a second too.
_DEFERRALS_ON_QUORUM_QUEUES = 5


def visibility_timeout(app: Any) -> float:
    options = app.conf.broker_transport_options
    return float(options.get("visibility_timeout", _DEFAULT_VISIBILITY_TIMEOUT))


def waker_for(app: Any, lease: float, queue_ttl: float = 0) -> Waker:
    return Waker(partial(_wake, app), lease, max(2 * visibility_timeout(app), queue_ttl))


def options_of(task: Any, context: Any, headers: dict[str, Any]) -> dict[str, Any]:
    options = dict(task.signature_from_request(context).options)
    options |= {name: context.get(name) for name in ("argsrepr", "kwargsrepr", "ignore_result")}
    options["priority"] = options.get("priority")  # Or it would inherit that of the sending task.
    options["serializer"] = keys.header(context, keys.SERIALIZER_HEADER) or task.serializer
    options["headers"] = (options["headers"] or {}) | headers
    options["headers"].pop(keys.TICKET_HEADER, None)
    options.pop("redelivered", None)
    return options


def as_row(task: Any, context: Any, options: dict[str, Any]) -> dict[str, Any]:
    """In the message's own serializer, which is known to carry its arguments."""
    try:
        content = (context.args, context.kwargs, options)
        content_type, encoding, body = serialization.dumps(content, options["serializer"])
    except Exception as error:
        raise NoBacklog(f"The call cannot be serialized: {type(error).__name__}.") from error
    return {
        "task_name": task.name,
        "body": body.encode(encoding) if isinstance(body, str) else body,
        "content_type": content_type,
        "content_encoding": encoding,
    }


def defer(task: Any, context: Any, options: dict[str, Any], delay: float) -> None:
    if _has_quorum_queues(task.app):
        delay = max(1, delay)  # Their delays are whole seconds, and kombu refuses none.
    _publish(task.app, task.name, context.args, context.kwargs, options | {"countdown": delay})


def _wake(app: Any, row: "WaitingCall", ticket: str) -> None:
    accepted = serialization.prepare_accept_content(app.conf.accept_content)
    args, kwargs, options = serialization.loads(
        bytes(row.body), row.content_type, row.content_encoding, accept=accepted
    )
    options["headers"][keys.TICKET_HEADER] = f"{row.key}:{ticket}"
    if _has_quorum_queues(app):
        options["headers"][keys.DEFERRALS_HEADER] = _DEFERRALS_ON_QUORUM_QUEUES
    _publish(app, row.task_name, args, kwargs, options)


def _publish(app: Any, name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> None:
    """By name, as a task of the same group may be unknown in this worker."""
    # Celery would give a call that has no parent the task that happens to be running here.
    options["headers"] = options["headers"] | {"parent_id": options["parent_id"]}
    app.send_task(name, args, kwargs, add_to_parent=False, task_type=app.tasks.get(name), **options)


def _has_quorum_queues(app: Any) -> bool:
    arguments = (queue.queue_arguments or {} for queue in app.amqp.queues.values())
    return any(each.get("x-queue-type") == "quorum" for each in arguments)
