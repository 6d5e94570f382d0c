"""Sends a received message again as it was: after a pause, or from the table of waiting calls."""

import re
from typing import TYPE_CHECKING, Any

from kombu import Exchange, Queue, serialization
from kombu.exceptions import ContentDisallowed, DecodeError

from django_distlock.celery import _headers
from django_distlock.celery._backlog import NoBacklog

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall

_DEFAULT_VISIBILITY_TIMEOUT = 3600
_DELAY_PREFIX = re.compile(r"^(?:[01]\.){28}")  # Of the routing key, on quorum queues.


def visibility_timeout(app: Any) -> float:
    options = app.conf.broker_transport_options
    return float(options.get("visibility_timeout", _DEFAULT_VISIBILITY_TIMEOUT))


class Unreadable(Exception):
    """A call can never be sent, and has been failed."""


def options_of(task: Any, context: Any, headers: dict[str, Any]) -> dict[str, Any]:
    options = dict(task.signature_from_request(context).options)
    options |= {name: context.get(name) for name in ("argsrepr", "kwargsrepr", "ignore_result")}
    options["priority"] = options.get("priority")  # Or it would inherit that of the sending task.
    options["serializer"] = _headers.read(context, _headers.SERIALIZER) or task.serializer
    options["headers"] = (options["headers"] or {}) | headers
    options["headers"].pop(_headers.TICKET, None)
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
        delay = max(1, delay)  # Their delays are whole seconds, and kombu refuses 0.
        if options.get("exchange"):
            options = options | {"queue": _route_as_queue(task.app, options)}
    _publish(task.app, task.name, context.args, context.kwargs, options | {"countdown": delay})


def send_ticketed(app: Any, row: "WaitingCall", ticket: str) -> None:
    args, kwargs, options = _read(app, row)
    options["headers"][_headers.TICKET] = f"{row.key}:{ticket}"
    _publish(app, row.task_name, args, kwargs, options)


def _read(app: Any, row: "WaitingCall") -> Any:
    accepted = serialization.prepare_accept_content(app.conf.accept_content)
    try:
        return serialization.loads(
            bytes(row.body), row.content_type, row.content_encoding, accept=accepted
        )
    except (ContentDisallowed, DecodeError) as error:
        if row.task_name not in app.tasks:  # A worker that knows the task may be able to.
            raise
        # Celery too discards such a message, say a pickle of a class that has been removed.
        app.tasks[row.task_name].backend.mark_as_failure(row.task_id, error)
        raise Unreadable(f"its message cannot be read ({type(error).__name__}).") from error


def _publish(app: Any, name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> None:
    """By name, as a task of the same group may be unknown in this worker."""
    # Celery would give a call that has no parent the task that happens to be running here.
    headers = options.pop("headers") | {"parent_id": options["parent_id"]}
    options |= {"add_to_parent": False, "task_type": app.tasks.get(name)}
    with app.producer_or_acquire() as producer:
        faithful = _FaithfulProducer(producer, headers)
        app.send_task(name, args, kwargs, headers=dict(headers), producer=faithful, **options)


class _FaithfulProducer:
    """Restores the call's own headers, after every hook has had its say.

    A hook that stamps messages with the current tenant or trace sees those of whoever sends the
    call again: another run, or a sweep that has none.
    """

    def __init__(self, producer: Any, headers: dict[str, Any]) -> None:
        self._producer = producer
        self._own_headers = headers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        headers = options.get("headers") or {}
        if _headers.KEY in headers:  # Rather than an event about the message.
            options["headers"] = headers = headers | self._own_headers
            if isinstance(nested := headers.get("headers"), dict):  # Sentry's.
                headers["headers"] = nested | self._own_headers
        return self._producer.publish(body, **options)


def _route_as_queue(app: Any, options: dict[str, Any]) -> Queue:
    """Celery routes a delayed message by its queue alone, and takes the default one for none."""
    routing_key, was_delayed = _DELAY_PREFIX.subn("", options["routing_key"])
    known = {
        each.exchange.name: each.exchange for each in app.amqp.queues.values() if each.exchange
    }
    # On a direct exchange it is the worker that keeps the delay, which works for any route.
    unknown = Exchange(options["exchange"], "topic" if was_delayed else "direct")
    return Queue("", known.get(unknown.name, unknown), routing_key, no_declare=True)


def _has_quorum_queues(app: Any) -> bool:
    arguments = (queue.queue_arguments or {} for queue in app.amqp.queues.values())
    return any(each.get("x-queue-type") == "quorum" for each in arguments)
