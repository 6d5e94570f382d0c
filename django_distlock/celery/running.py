"""The worker's side: take the lease, or defer; and remember a finished message."""

import random
import sys
import time
from collections.abc import Callable
from typing import Any

from celery.exceptions import Ignore, Reject, TaskPredicate
from celery.signals import task_postrun, task_revoked

from django_distlock._core.block import Block
from django_distlock._core.options import Options
from django_distlock._core.request import Request, Source
from django_distlock._leases.grant import Grant
from django_distlock._leases.io import BLOCKING, IO, finish
from django_distlock._unique.messages import Message, NotStarted
from django_distlock.celery import keys
from django_distlock.celery.sending import claim_life, tolerating_outage
from django_distlock.conf import get_config
from django_distlock.exceptions import LockLost, LockUnavailable
from django_distlock.signals import logger

_FIRST_DEFERRAL = 0.1
_LONGEST_DEFERRAL = 10.0
_DEFAULT_VISIBILITY_TIMEOUT = 3600


def run_request(
    task: Any, name: str, options: Options, source: Source | None = None, **details: str
) -> Request:
    return Request([name], options, task.name, (), source, task_name=task.name, **details)


class Delivery:
    """A message that a worker has received."""

    def __init__(self, task: Any, digest: str, options: Options, queue_ttl: float) -> None:
        self._task, self._context, self._digest = task, task.request, digest
        self._message = _message_of(task, task.request, digest)
        self._queue_ttl = queue_ttl
        self._options = options
        self._ttl = options.ttl or get_config().ttl

    async def _start(self, io: IO, request: Request, name: str) -> Grant:
        life = claim_life(self._task, {"expires": self._context.expires}, self._queue_ttl)
        return await self._message.start(io, request.terms(io, name), life)

    def enter(self, publish: Callable[..., Any]) -> Block:
        """Return the entered block, or dispose of the message and raise ``Ignore``."""
        while True:
            name = self._message.name
            details = {"task_id": self._context.id, "call": keys.call_of(self._context)}
            request = run_request(self._task, name, self._options, self._start, **details)
            block = Block(BLOCKING, request)
            try:
                finish(block.enter())
                return block
            except NotStarted as refusal:
                self._drop_if_needless(refusal)
            except (LockUnavailable, LockLost) as error:
                logger.warning("%s is deferred. %s", self._title(), error)
            self._defer(publish)

    def run(self, body: Callable[[], Any]) -> Any:
        try:
            result = body()
        except Exception as error:
            acknowledged = _acks_on_failure(self._task) or isinstance(error, TaskPredicate)
            if acknowledged and not isinstance(error, Reject):
                self._mark_finishing()
            raise
        self._mark_finishing()
        return result

    def mark_finished(self) -> None:
        options = self._task.app.conf.broker_transport_options
        redelivery = options.get("visibility_timeout", _DEFAULT_VISIBILITY_TIMEOUT)
        with tolerating_outage(self._message):
            self._message.mark("finished", max(2 * redelivery, self._queue_ttl))

    def _mark_finishing(self) -> None:
        """Short-lived: if the worker dies before it stores the result, a copy must run."""
        if self._task.acks_late:
            self._context.distlock_finishing = self
            with tolerating_outage(self._message):
                self._message.mark("finishing", self._ttl)

    def _drop_if_needless(self, refusal: NotStarted) -> None:
        task, context = self._task, self._context
        if refusal.reason == "finished":
            logger.warning("%s has run already, so this copy is dropped.", self._title())
            raise Ignore
        twin_is_running = refusal.reason == "busy" and refusal.running_id != context.id
        wants_every_run = task.on_duplicate == "queue" or task.unique_until == "started"
        if twin_is_running and not wants_every_run and _is_bare(context):
            logger.info("%s is skipped, as a twin is running.", self._title())
            stores = not (task.ignore_result or context.ignore_result)
            task.backend.mark_as_revoked(context.id, "duplicate", context, store_result=stores)
            raise Ignore

    def _defer(self, publish: Callable[..., Any]) -> None:
        """Send the message again, as it is, for later. Returns only if it cannot be sent."""
        deferrals = keys.header(self._context, keys.DEFERRALS_HEADER) or 0
        longest = min(self._ttl / 3, _LONGEST_DEFERRAL)
        delay = min(_FIRST_DEFERRAL * 2 ** min(deferrals, 10), longest) * random.uniform(0.5, 1)
        options = self._task.signature_from_request(self._context, countdown=delay).options
        ours = {keys.KEY_HEADER: self._digest, keys.DEFERRALS_HEADER: deferrals + 1}
        options["headers"] = options["headers"] | ours
        options |= {name: self._context.get(name) for name in ("argsrepr", "kwargsrepr")}
        if serializer := keys.header(self._context, keys.SERIALIZER_HEADER):
            options["serializer"] = serializer
        try:
            publish(self._context.args, self._context.kwargs, **options)
        except Exception as error:
            # The message may be acknowledged already, so this worker has the only copy.
            logger.warning("%s waits here, as it cannot be sent again: %s", self._title(), error)
            time.sleep(longest)
        else:
            raise Ignore

    def _title(self) -> str:
        return f"{self._task.name}[{self._context.id!r}]"


def _acks_on_failure(task: Any) -> bool:
    """Before Celery 5.7, one option covered timeouts too."""
    return bool(getattr(task, "acks_on_failure", task.acks_on_failure_or_timeout))


def _is_bare(context: Any) -> bool:
    """Sent by ``send_task``, with nothing that waits for it."""
    canvas = (context.callbacks, context.errbacks, context.chain, context.chord, context.group)
    return not (keys.header(context, keys.KEY_HEADER) or any(canvas))


def _message_of(task: Any, context: Any, digest: str) -> Message:
    identity = keys.message_identity(context.id, context.retries, context.replaced_task_nesting)
    return Message(keys.lock_name(task.name, digest), identity)


@task_postrun.connect
def _after_run(task: Any, **kwargs: object) -> None:
    context = task.request
    delivery = context.get("distlock_finishing")
    if delivery and sys.exception() is None:
        delivery.mark_finished()
    elif not (context.get("distlock_entered") or context.is_eager):  # before_start raised.
        _drop_claim(task, context)


@task_revoked.connect
def _drop_claim(sender: Any, request: Any, **kwargs: object) -> None:
    if digest := keys.header(request, keys.KEY_HEADER):
        message = _message_of(sender, request, digest)
        with tolerating_outage(message):
            message.drop_claim()
