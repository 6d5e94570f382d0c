"""Sends a received message again as it was: after a pause, or from the table of waiting calls."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from celery.app.task import Context
from kombu import Exchange, Queue, serialization
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from django_distlock._support.display import printable
from django_distlock.celery import _headers

if TYPE_CHECKING:
    from django_distlock.models import WaitingCall

_DEFAULT_VISIBILITY_TIMEOUT = 3600
_DELAY_PREFIX = re.compile(r"^(?:[01]\.){28}")  # Of the routing key, on quorum queues.

# Among a stored call's options.
_PROPERTIES = "distlock_properties"
FOREIGN_QUEUE = "distlock_foreign_queue"  # The name of one that the app could not declare again.

# Celery or the broker sets these anew. With the last three, a broker would refuse or delay a copy.
_PROPERTIES_OF_ONE_MESSAGE = frozenset(
    """
    application_headers body_encoding compression confirm_timeout content_encoding content_type
    correlation_id declare delivery_info delivery_tag exchange expiration headers priority reply_to
    retry retry_policy routing_key serializer timeout user_id MessageDeduplicationId DelaySeconds
    """.split()  # noqa: SIM905
)
_SQS_REFUSALS = ("InvalidParameterValue", "InvalidMessageContents")
_PLAIN = (str, int, float, dict)


def memory_of(app: Any, queue_ttl: float) -> float:
    """For how long after its time a copy of a message may still turn up."""
    timeout = app.conf.broker_transport_options.get("visibility_timeout")
    return max(2 * float(timeout or _DEFAULT_VISIBILITY_TIMEOUT), queue_ttl)


class Unsendable(Exception):
    """A call can never be sent, because of the error that caused this one."""


class Call(NamedTuple):
    """All that ``send_task`` needs to make a message again. As a list, it is a row's body."""

    args: Any
    kwargs: Any
    options: dict[str, Any]

    @property
    def eta_in(self) -> float:
        eta = self.options.get("eta")
        return max(0.0, datetime.fromisoformat(eta).timestamp() - time.time()) if eta else 0.0

    def but(self, headers: dict[str, Any], **options: Any) -> "Call":
        options["headers"] = self.options["headers"] | headers
        return self._replace(options=self.options | options)


def call_from(task: Any, context: Any, headers: dict[str, Any]) -> Call:
    options = dict(task.signature_from_request(context).options)
    as_they_are = ("argsrepr", "kwargsrepr", "ignore_result", "compression")
    options |= {name: context.get(name) for name in as_they_are}
    options["priority"] = options.get("priority")  # Or it would inherit that of the sending task.
    options["serializer"] = _headers.read(context, _headers.SERIALIZER) or task.serializer
    inherited = (options["headers"] or {}).items()
    options["headers"] = {k: v for k, v in inherited if k not in _headers.OF_ONE_MESSAGE} | headers
    options.pop("redelivered", None)
    options[_PROPERTIES] = {
        name: value
        for name, value in (context.properties or {}).items()
        if name not in _PROPERTIES_OF_ONE_MESSAGE and isinstance(value, _PLAIN)
    }
    return Call(context.args, context.kwargs, options)


def as_row(task: Any, call: Call) -> dict[str, Any]:
    """In the message's own serializer, which is known to carry its arguments."""
    content_type, encoding, body = serialization.dumps(tuple(call), call.options["serializer"])
    shown = _headers.call_of(call.options)
    return {
        "task_name": task.name,
        "call": shown if shown.isprintable() else printable(shown)[:200],
        "body": body.encode(encoding) if isinstance(body, str) else body,
        "content_type": content_type,
        "content_encoding": encoding,
    }


def read(app: Any, row: "WaitingCall", *, is_own: bool = False) -> Call:
    """A process may read what it has just written, in whichever serializer."""
    accepted = serialization.prepare_accept_content(app.conf.accept_content)
    if is_own:
        accepted = {row.content_type}
    try:
        body = bytes(row.body)
        return Call(
            *serialization.loads(body, row.content_type, row.content_encoding, accept=accepted)
        )
    except (ContentDisallowed, DecodeError) as error:
        if row.task_name not in app.tasks:  # A worker that knows the task may be able to.
            raise
        # Celery too discards such a message, say a pickle of a class that has been removed.
        raise Unsendable(f"its message cannot be read ({type(error).__name__}).") from error


def context_of(call: Call) -> Context:
    """What a result backend needs to know, to tell whoever waits for the call."""
    names = {"task_id": "id", "group_id": "group", "link": "callbacks", "link_error": "errbacks"}
    fields = {names.get(name, name): value for name, value in call.options.items()}
    return Context(fields, args=call.args, kwargs=call.kwargs, correlation_id=fields["id"])


def send_ticketed(app: Any, row: "WaitingCall", ticket: str) -> None:
    publish(app, row.task_name, read(app, row).but({_headers.TICKET: f"{row.key}:{ticket}"}))


def publish(app: Any, name: str, call: Call) -> None:
    """By name, as a task of the same group may be unknown in this worker."""
    options = dict(call.options)
    if queue := options.pop(FOREIGN_QUEUE, None):
        exchange = Exchange(options.get("exchange") or "")
        options["queue"] = Queue(queue, exchange, options.get("routing_key", ""), no_declare=True)
    if (options.get("countdown") or options.get("eta")) and _has_quorum_queues(app):
        if options.get("countdown"):  # Their delays are whole seconds, and kombu refuses 0.
            options["countdown"] = max(1, options["countdown"])
        if options.get("exchange") and not options.get("queue"):
            options["queue"] = _route_as_queue(app, options)
    # Celery would give a call that has no parent the task that happens to be running here.
    headers = options.pop("headers") | {
        name: options[name] for name in ("parent_id", "ignore_result")
    }
    properties = options.pop(_PROPERTIES, {})
    # Nobody waits for a result here, so the result backend need not be up.
    options |= {"add_to_parent": False, "task_type": app.tasks.get(name), "ignore_result": True}
    with app.producer_or_acquire() as producer:
        faithful = _FaithfulProducer(producer, headers, properties)
        try:
            app.send_task(name, *call[:2], headers=dict(headers), producer=faithful, **options)
        except Exception as error:
            if _is_about_the_message(error):
                raise Unsendable(f"the broker refuses its message ({error}).") from error
            raise


def _is_about_the_message(error: BaseException | None) -> bool:
    """Only what is sure: any other refusal may pass, and the call must then still be there."""
    while error:
        sqs_code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
        is_too_large = getattr(error, "reply_code", 0) == 406 and "message size" in str(error)
        if is_too_large or isinstance(error, EncodeError) or sqs_code in _SQS_REFUSALS:
            return True
        error = error.__cause__
    return False


class _FaithfulProducer:
    """Gives the message its own headers and no others, after every hook has had its say.

    A hook that stamps messages with the current user, tenant or trace sees those of whoever sends
    the call again: another run, or a sweep that has none.
    """

    def __init__(self, producer: Any, headers: dict[str, Any], properties: dict[str, Any]) -> None:
        self._producer = producer
        self._own_headers = headers
        self._own_properties = properties

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        headers = options.get("headers") or {}
        if _headers.KEY in headers:  # Rather than an event about the message.
            added = Context(headers | {"headers": None}).headers or {}
            celerys = {k: v for k, v in headers.items() if k not in added and k != "headers"}
            if "headers" in headers:  # Sentry's worker reads only these.
                celerys["headers"] = self._own_headers
            options |= self._own_properties | {"headers": celerys | self._own_headers}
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
