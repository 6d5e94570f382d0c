import inspect
import os
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from threading import current_thread
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from celery.contrib.django.task import DjangoTask

from django_distlock._core.block import Block
from django_distlock._core.lease import Lease
from django_distlock._core.name_templates import accepts, bind
from django_distlock._core.options import Options, distlock_options
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._stores.records import describe
from django_distlock._support.durations import Duration, seconds
from django_distlock._unique.messages import Message
from django_distlock.celery import keys, sending
from django_distlock.celery.running import Delivery, run_request
from django_distlock.exceptions import LockError

if TYPE_CHECKING:
    from celery import Task

    _Base = Task[Any, Any]
    _DjangoBase = DjangoTask[Any, Any]
else:
    _Base = object
    _DjangoBase = DjangoTask

# Someone waits for a message that has any of these, so it is never dropped as a duplicate.
_AWAITED_BY = ("link", "link_error", "chain", "chord", "group_id")

_leases: ContextVar[dict[str, Lease]] = ContextVar("distlock_task_leases")


class UniqueTaskMixin(_Base):
    """List it before Celery's ``Task`` among the bases."""

    unique_on: str | Sequence[str] | None = None
    unique_until: Literal["finished", "started"] = "finished"
    unique_lease: Duration | None = None
    unique_queue_ttl: Duration = 3600
    on_duplicate: Literal["existing", "raise", "queue"] = "existing"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._run_signature = inspect.signature(self.run)
        for name in self._unique_names() or ():
            if not accepts(self._run_signature, name):
                raise ValueError(
                    f"unique_on names {name!r}, but {self.name}"
                    f"({', '.join(self._run_signature.parameters)}) has no such argument."
                )
        _require_choice("unique_until", self.unique_until, ("finished", "started"))
        _require_choice("on_duplicate", self.on_duplicate, ("existing", "raise", "queue"))
        self._lock_options()
        self._queue_ttl()

    @property
    def lease(self) -> Lease:
        """The lease of the current run."""
        if lease := _leases.get({}).get(self.name):
            return lease
        raise _NotRunning(f"{self.name} has a lease only while it runs.")

    def unique_key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A JSON value that is equal for twins. Override it to decide what a twin is."""
        names = self._unique_names()
        if names is None:
            bound = self._run_signature.bind(*args, **kwargs)
            bound.apply_defaults()
            chosen = bound.arguments
        else:
            arguments = bind(self._run_signature, args, kwargs)
            chosen = {name: arguments[name] for name in names if name in arguments}
        return {
            name: keys.wire_form(value, f"The argument {name!r} of {self.name}")
            for name, value in chosen.items()
        }

    def apply_async(  # type: ignore[override]
        self, args: Any = None, kwargs: Any = None, task_id: str | None = None, **options: Any
    ) -> Any:
        digest = self._digest(args or (), kwargs or {})
        must_send = bool(task_id) or any(options.get(name) for name in _AWAITED_BY)
        task_id = task_id or str(uuid4())
        headers = {**(options.get("headers") or {}), keys.KEY_HEADER: digest}
        headers.pop(keys.DEFERRALS_HEADER, None)  # A retry starts its back-off afresh.
        if serializer := options.get("serializer"):
            headers[keys.SERIALIZER_HEADER] = serializer  # A worker cannot tell, to defer it.
        options["headers"] = headers
        publish = partial(super().apply_async, args, kwargs, task_id=task_id, **options)
        if self.on_duplicate == "queue" or self.app.conf.task_always_eager:
            return _flagged(publish(), duplicate=False)

        life = sending.claim_life(self, options, self._queue_ttl())
        nesting = options.get("replaced_task_nesting")
        identity = keys.message_identity(task_id, options.get("retries"), nesting)
        message = Message(keys.lock_name(self.name, digest), identity)
        details = {"task_name": self.name, "task_id": task_id}
        holder = describe(
            os.getpid(), "task", current_thread().name, self.name, self.name, **details
        )
        if must_send:
            with sending.tolerating_outage(message):
                message.claim(holder, sending.SENDING_LIFE, yield_to_run=False)
        elif twin := sending.find_twin(self, message, holder):
            if self.on_duplicate == "raise" and not headers.get("celery_beat_task"):
                raise sending.DuplicateTask(self.name, twin.task_id)
            existing = self.AsyncResult(twin.task_id)
            existing.ignored = options.get("ignore_result", self.ignore_result)
            return _flagged(existing, duplicate=True)
        return _flagged(sending.publish_claimed(message, holder, life, publish), duplicate=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context: Any = self.request
        # A task that calls itself as a function still sees its message's context.
        from_message = not (context.called_directly or context.get("distlock_entered"))
        body = partial(super().__call__, *args, **kwargs)
        if from_message:
            context.distlock_entered = True
        if from_message and not context.is_eager:
            digest = keys.header(context, keys.KEY_HEADER) or self._digest(args, kwargs)
            delivery = Delivery(self, digest, self._lock_options(), self._queue_ttl())
            block = delivery.enter(publish=super().apply_async)
            body = partial(delivery.run, body)
        else:
            name = keys.lock_name(self.name, self._digest(args, kwargs))
            block = Block(BLOCKING, run_request(self, name, self._lock_options()))
            finish(block.enter())
        return block.call(self._with_lease, block.lease, body)

    def _with_lease(self, lease: Lease, body: Any) -> Any:
        previous = _leases.set(_leases.get({}) | {self.name: lease})
        try:
            return body()
        finally:
            _leases.reset(previous)

    def _digest(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        key = self.unique_key(args, kwargs)
        return keys.digest_of(keys.wire_form(key, f"The unique key of {self.name}"))

    def _unique_names(self) -> Sequence[str] | None:
        return [self.unique_on] if isinstance(self.unique_on, str) else self.unique_on

    def _lock_options(self) -> Options:
        ttl = None if self.unique_lease is None else seconds("unique_lease", self.unique_lease)
        options = distlock_options(ttl=ttl, wait=0, until_commit=False)
        return replace(options, kind="task", label=self.name)

    def _queue_ttl(self) -> float:
        return seconds("unique_queue_ttl", self.unique_queue_ttl)


class UniqueTask(UniqueTaskMixin, _DjangoBase):
    """The mixin on Celery's Django task, which adds ``delay_on_commit``."""


class _NotRunning(LockError, AttributeError):
    """An AttributeError too, so that tools which inspect a task pass over ``lease``."""


def _require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _flagged(result: Any, *, duplicate: bool) -> Any:
    result.duplicate = duplicate
    return result
