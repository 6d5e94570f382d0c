"""A message in a worker's pool: run it, let it wait, or drop it."""

import os
import random
import time
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from celery import states
from celery.exceptions import Ignore, Reject, TaskPredicate

from django_distlock._lock import Lease
from django_distlock._support.clock import monotonic
from django_distlock._tasks.runs import Run
from django_distlock._tasks.store import tolerating_outage
from django_distlock.celery import _copies, _headers
from django_distlock.celery._arrival import Arrival, Verdict
from django_distlock.celery._backlog import NoBacklog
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
        self._context = task.request
        self._policy = task._rules.policy
        self._arrival = Arrival(task, args, kwargs)
        self._message = self._arrival.message

    def run(self, body: Callable[[Lease], Any]) -> Any:
        """Return the body's result, or dispose of the message and raise ``Ignore``."""
        try:
            run = self._enter()
            with run.blocks:
                self._announce_start()
                if turn := self._arrival.turn:
                    with tolerating_outage(self._message.name):
                        turn.take(wait=inf)  # The steps since it was admitted may have been slow.
                return self._run_marked(body, run.lease)
        finally:
            self._arrival.make_way()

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
        if verdict is Verdict.LATER:
            return self._defer()
        log = logger.warning if verdict is Verdict.COPY else logger.info
        log("%s %s.", self._title(), verdict.value)
        if verdict is Verdict.REVOKED:
            with tolerating_outage(self._message.name):
                self._message.drop_claim()
        if reason := {Verdict.TWIN: "duplicate", Verdict.REVOKED: "revoked"}.get(verdict):
            context, stores = self._context, self._stores_result()
            self._task.backend.mark_as_revoked(context.id, reason, context, store_result=stores)
        return True

    def _defer(self) -> bool:
        longest = min(self._policy.lease / 3, _LONGEST_DEFERRAL)
        delay = min(_FIRST_DEFERRAL * 2 ** min(self._arrival.deferrals, 10), longest)
        try:
            headers: dict[str, Any] = {_headers.DEFERRALS: self._arrival.deferrals + 1}
            if ticket := self._arrival.ticket:
                headers[_headers.TICKET] = f"{self._arrival.key}:{ticket}"
            call = self._arrival.call().but(headers, countdown=delay * random.uniform(0.5, 1))
            _copies.publish(self._task.app, self._task.name, call)
        except Exception as error:
            # The message may be acknowledged already, so this worker has the only copy.
            logger.warning("%s waits here, as it cannot be sent again: %s", self._title(), error)
            self._arrival.is_repeat = True
            time.sleep(longest)
            return False
        return True

    def _announce_start(self) -> None:
        task, context = self._task, self._context
        if not task.acks_late:
            # At most once, so it is spent. Any message may have a stand-in, or come twice.
            self.mark_finished()
        if task._tracks_start and self._stores_result():
            where = {"pid": os.getpid(), "hostname": context.hostname}
            task.backend.store_result(context.id, where, states.STARTED, request=context)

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

    def _stores_result(self) -> bool:
        return not (self._task.ignore_result or self._context.ignore_result)

    def _title(self) -> str:
        return f"{self._task.name}[{self._context.id!r}]"


def _acks_on_failure(task: Any) -> bool:
    """Before Celery 5.7, one option covered timeouts too."""
    return bool(getattr(task, "acks_on_failure", task.acks_on_failure_or_timeout))
