"""Has Celery build a call's message now, with every hook's headers, to be sent later."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any

from celery.app.task import Context
from celery.utils.time import maybe_make_aware

from django_distlock.celery import _copies, _headers
from django_distlock.celery._copies import Call


def build(task: Any, options: dict[str, Any], publish: Callable[..., Any]) -> Call | None:
    """``publish`` sends the call, with any options that it is given in place of these.

    None if nothing came of that, as when a test has mocked Celery.
    """
    if options.get("connection"):
        raise TypeError(
            "A stored call is sent to the app's own broker, so it takes no connection=."
        )
    recorder = _Recorder()
    # A delay would change the route on quorum queues, and a result would need its backend.
    later = {"countdown": None, "eta": None, "ignore_result": True, "add_to_parent": False}
    publish(producer=recorder, connection=None, **later)

    if not recorder.message:
        return None
    body, sent = recorder.message
    sent["exchange"] = getattr(sent["exchange"], "name", sent["exchange"])
    headers = dict(sent["headers"])
    if isinstance(body, dict):  # Protocol 1.
        headers |= {name: value for name, value in body.items() if name != "task"}
    else:
        headers |= {"args": body[0], "kwargs": body[1], **body[2]}
    _headers.unnest(headers)
    headers |= {
        "delivery_info": {name: sent.get(name) for name in ("exchange", "routing_key", "priority")},
        "properties": sent,
        "reply_to": sent.get("reply_to"),
        "compression": sent.get("compression"),
        "ignore_result": options.get("ignore_result", task.ignore_result),
    }
    call = _copies.call_from(task, Context(headers), {})
    for queue in sent.get("declare") or ():  # So that it is declared, as it would have been.
        is_known = queue.name in task.app.amqp.queues
        call.options["queue" if is_known else _copies.FOREIGN_QUEUE] = queue.name
    return call.but({}, eta=_eta_of(task, options))


def _eta_of(task: Any, options: dict[str, Any]) -> str | None:
    eta = options.get("eta")
    if countdown := options.get("countdown"):
        eta = datetime.now(UTC) + timedelta(seconds=countdown)
    if isinstance(eta, datetime):
        return maybe_make_aware(eta, tz=task.app.timezone).isoformat()
    return eta


class _Recorder:
    """Stands for a producer and for its connection, and keeps the task's message."""

    message: tuple[Any, dict[str, Any]] | None = None
    _reraise_as_library_errors = nullcontext

    @property
    def connection(self) -> "_Recorder":
        return self

    def publish(self, body: Any, **options: Any) -> None:
        if _headers.KEY in (options.get("headers") or {}):  # Rather than an event about it.
            self.message = body, options
