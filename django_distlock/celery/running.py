"""A message in a worker's pool: run it, let it wait, or drop it."""

import os
import random
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any

from celery import states
from celery.exceptions import Ignore, Reject, TaskPredicate

from django_distlock._core.lease import Lease
from django_distlock._support.clock import monotonic
from django_distlock._support.text import encode
from django_distlock._unique.admission import Arrival, Run, Verdict, make_way
from django_distlock._unique.backlog import NoBacklog
from django_distlock._unique.messages import tolerating_outage
from django_distlock.celery import keys, resending, revoking
from django_distlock.celery.sending import claim_life
from django_distlock.exceptions import LockLost, LockUnavailable
from django_distlock.signals import logger

_FIRST_DEFERRAL = 0.1
_LONGEST_DEFERRAL = 10.0
_SECONDS_BETWEEN_WARNINGS = 60


class Delivery:
    """A message that a worker has received."""

    _next_warning = 0.0

    def __init__(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._task = task
        self._context = context = task.request
        self._policy, limit = task._rules
        self._headers = headers = _headers_of(task, context, args, kwargs)
        stamp = headers[keys.SENT_HEADER]
        # With acks_late the id alone names the marker, as it does for released workers.
        self._message = message = keys.message_of(
            task, context, headers[keys.KEY_HEADER], "" if task.acks_late else stamp
        )
        key = sha256(encode(f"{message.name} {message.identity} {stamp}")).hexdigest()
        ticket_key, ticket = keys.ticket_of(context)
        details = {"task_id": context.id, "call": keys.call_of(context)}
        requests = [self._policy.request(message.name, details, cooldown=self._policy.cooldown)]
        if limit:
            requests.insert(0, limit.request(headers[keys.LIMIT_HEADER], args, kwargs, details))
        self._deferrals = keys.header(context, keys.DEFERRALS_HEADER) or 0
        self._arrival = Arrival(
            message=message,
            requests=requests,
            waker=resending.waker_for(task.app, self._policy.lease, self._policy.queue_ttl),
            task_id=context.id,
            key=key,
            row=lambda: resending.as_row(task, context, self._options()),
            claim_life=claim_life(task, {"expires": context.expires}),
            ticket=ticket if ticket_key == key else "",
            is_repeat=bool(self._deferrals or (context.delivery_info or {}).get("redelivered")),
            is_dispensable=self._policy.run_stands_for_twins and _is_bare(context),
            at_least_once=task.acks_late,
            is_revoked=lambda: revoking.is_marked(context.id),
        )

    def run(self, body: Callable[[Lease], Any]) -> Any:
        """Return the body's result, or dispose of the message and raise ``Ignore``."""
        try:
            run = self._enter()
            with run.blocks:
                self._announce_start()
                return self._run_marked(body, run.lease)
        finally:
            arrival = self._arrival
            make_way(arrival.requests, arrival.waker, has_waited=bool(arrival.ticket))

    def mark_finished(self) -> None:
        with tolerating_outage(self._message.name):
            self._message.mark("finished", self._arrival.waker.memory)

    def _enter(self) -> Run:
        while True:
            outcome = self._admit()
            if isinstance(outcome, Run):
                self._context.distlock_settled = True
                return outcome
            if self._dispose(outcome):
                self._context.distlock_settled = True
                raise Ignore

    def _admit(self) -> Run | Verdict:
        try:
            return self._arrival.admit()
        except (LockUnavailable, LockLost) as error:
            logger.warning("%s is deferred. %s", self._title(), error)
        except NoBacklog as error:
            if Delivery._next_warning <= monotonic():
                Delivery._next_warning = monotonic() + _SECONDS_BETWEEN_WARNINGS
                logger.warning(
                    "Calls wait in the broker, in no order, as their table cannot be used. "
                    "Has migrate been run? %s",
                    error,
                )
        return Verdict.LATER

    def _dispose(self, verdict: Verdict) -> bool:
        """False if the message must stay here."""
        match verdict:
            case Verdict.PARKED:
                logger.info("%s waits for its turn.", self._title())
            case Verdict.COPY:
                logger.warning(
                    "%s has run already or waits, so this copy is dropped.", self._title()
                )
            case Verdict.TWIN:
                logger.info("%s is skipped, as a twin is running.", self._title())
                self._mark_revoked("duplicate")
            case Verdict.REVOKED:
                logger.info("%s was revoked while it waited.", self._title())
                with tolerating_outage(self._message.name):
                    self._message.drop_claim()
                self._mark_revoked("revoked")
            case Verdict.LATER:
                return self._defer()
        return True

    def _mark_revoked(self, reason: str) -> None:
        context, stores = self._context, self._stores_result()
        self._task.backend.mark_as_revoked(context.id, reason, context, store_result=stores)

    def _defer(self) -> bool:
        longest = min(self._policy.lease / 3, _LONGEST_DEFERRAL)
        delay = min(_FIRST_DEFERRAL * 2 ** min(self._deferrals, 10), longest)
        try:
            options = self._options()
            options["headers"][keys.DEFERRALS_HEADER] = self._deferrals + 1
            if ticket := self._arrival.ticket:
                options["headers"][keys.TICKET_HEADER] = f"{self._arrival.key}:{ticket}"
            resending.defer(self._task, self._context, options, delay * random.uniform(0.5, 1))
        except Exception as error:
            # The message may be acknowledged already, so this worker has the only copy.
            logger.warning("%s waits here, as it cannot be sent again: %s", self._title(), error)
            self._arrival.is_repeat = True
            time.sleep(longest)
            return False
        return True

    def _announce_start(self) -> None:
        task, context = self._task, self._context
        if not task.acks_late and self._may_have_copies():
            self.mark_finished()  # At most once, so it is spent as soon as it starts.
        if task._tracks_start and self._stores_result():
            where = {"pid": os.getpid(), "hostname": context.hostname}
            task.backend.store_result(context.id, where, states.STARTED, request=context)

    def _may_have_copies(self) -> bool:
        """Most messages are acknowledged too soon for that, and need leave nothing in the store."""
        if self._context.eta or self._arrival.ticket or self._arrival.is_repeat:
            return True
        age = time.time() - float(self._headers[keys.SENT_HEADER])
        return age > resending.visibility_timeout(self._task.app) / 2

    def _run_marked(self, body: Callable[[Lease], Any], lease: Lease) -> Any:
        try:
            result = body(lease)
        except Exception as error:
            acknowledged = _acks_on_failure(self._task) or isinstance(error, TaskPredicate)
            if acknowledged and not isinstance(error, Reject):
                self._mark_finishing()
            raise
        self._mark_finishing()
        return result

    def _mark_finishing(self) -> None:
        """Short-lived: if the worker dies before it stores the result, a copy must run."""
        if self._task.acks_late:
            self._context.distlock_finishing = self
            with tolerating_outage(self._message.name):
                self._message.mark("finishing", self._policy.lease)

    def _options(self) -> dict[str, Any]:
        return resending.options_of(self._task, self._context, self._headers)

    def _stores_result(self) -> bool:
        return not (self._task.ignore_result or self._context.ignore_result)

    def _title(self) -> str:
        return f"{self._task.name}[{self._context.id!r}]"


def _headers_of(task: Any, context: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """The sender's where it gave them, since it knew the tenant. ``send_task`` gives none."""
    headers = {
        keys.KEY_HEADER: keys.header(context, keys.KEY_HEADER) or task._digest(args, kwargs),
        keys.SENT_HEADER: keys.header(context, keys.SENT_HEADER) or "",
    }
    if not (headers[keys.SENT_HEADER] or task.acks_late):
        # Each copy of it has the same ETA, and one that has none is acknowledged at once.
        moment = datetime.fromisoformat(context.eta).timestamp() if context.eta else time.time()
        headers[keys.SENT_HEADER] = repr(moment)
    if limit := task._rules.limit:
        digest = keys.header(context, keys.LIMIT_HEADER)
        headers[keys.LIMIT_HEADER] = digest or limit.digest(args, kwargs)
    return headers


def _acks_on_failure(task: Any) -> bool:
    """Before Celery 5.7, one option covered timeouts too."""
    return bool(getattr(task, "acks_on_failure", task.acks_on_failure_or_timeout))


def _is_bare(context: Any) -> bool:
    """Sent by ``send_task``, with nothing that waits for it."""
    canvas = (context.callbacks, context.errbacks, context.chain, context.chord, context.group)
    return not (keys.header(context, keys.KEY_HEADER) or any(canvas))
