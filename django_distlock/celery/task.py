"""The task classes. Stored results name this module, through ``_NotRunning``."""

import inspect
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from uuid import uuid4

from celery.contrib.django.task import DjangoTask

from django_distlock._lock import Lease
from django_distlock._support.durations import Duration
from django_distlock._tasks.policy import Names, Policy, digest_of, run_name
from django_distlock._tasks.runs import Run, TaskLock
from django_distlock.celery import _headers, _results, _sender
from django_distlock.celery._delivery import Delivery
from django_distlock.celery._limits import Concurrency, Limit, limit_from
from django_distlock.celery._sweep import waker_for
from django_distlock.exceptions import LockError

if TYPE_CHECKING:
    from celery import Task

    _Base = Task[Any, Any]
    _DjangoBase = DjangoTask[Any, Any]
else:
    _Base = object
    _DjangoBase = DjangoTask

_POLICY_OPTIONS = (
    "unique_on",
    "unique_until",
    "unique_lease",
    "unique_queue_ttl",
    "unique_cooldown",
    "on_duplicate",
)
_all_options = attrgetter(*_POLICY_OPTIONS, "concurrency", "concurrency_on", "concurrency_group")

_leases: ContextVar[dict[str, Lease]] = ContextVar("distlock_task_leases")


class _Rules(NamedTuple):
    policy: Policy
    limit: Limit | None


class UniqueTaskMixin(_Base):
    """Keeps a task's twins apart. List it before Celery's ``Task`` among the bases.

    Attributes:
        unique_on: The arguments that make calls twins. By default, all of them.
        unique_until: With "started", one follow-up may queue during a run.
        unique_lease: The run's lease, renewed while it runs. By default, the TTL setting.
        unique_queue_ttl: For how long after its ETA a queued call stands for its twins.
        unique_cooldown: For how long after a successful run no twin starts.
        on_duplicate: Return the "existing" call's result, "raise" ``DuplicateTask``, or "queue"
            every call.
        concurrency: The most runs at once: a number, or a function of the call's arguments.
        concurrency_on: The arguments whose values each have a limit of their own.
        concurrency_group: Tasks with the same group share their limits.
    """

    unique_on: Names | None = None
    unique_until: Literal["finished", "started"] = "finished"
    unique_lease: Duration | None = None
    unique_queue_ttl: Duration = 3600
    unique_cooldown: Duration | None = None
    on_duplicate: Literal["existing", "raise", "queue"] = "existing"
    concurrency: Concurrency | None = None
    concurrency_on: Names | None = None
    concurrency_group: str | None = None

    _tracks_start = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._run_signature = inspect.signature(self.run)
        self._validated = _all_options(self), self._validate()

    @classmethod
    def bind(cls, app: Any) -> Any:
        bound = super().bind(app)
        # Celery would store STARTED for a call that only waits, and over a finished one's result.
        if cls.track_started:
            cls._tracks_start, cls.track_started = True, False
        return bound

    @property
    def lease(self) -> Lease:
        """The lease of the current run."""
        if lease := _leases.get({}).get(self.name):
            return lease
        raise _NotRunning(f"{self.name} has a lease only while it runs.")

    def unique_key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A JSON value that is equal for twins. Override it to decide what a twin is.

        Args:
            args: The call's positional arguments.
            kwargs: Its keyword arguments.
        """
        return self._rules.policy.key(*self._dumped(args, kwargs))

    def apply_async(  # type: ignore[override]
        self, args: Any = None, kwargs: Any = None, task_id: str | None = None, **options: Any
    ) -> Any:
        must_send = bool(task_id) or any(map(options.get, _sender.AWAITED_BY))
        options["task_id"] = task_id or str(uuid4())
        options["headers"] = self._headers(args or (), kwargs or {}, options)
        publish = partial(super().apply_async, args, kwargs, **options)
        if not self._rules.policy.takes_claims or self.app.conf.task_always_eager:
            return _results.own(publish())
        return _sender.send(self, options, publish, must_send)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context: Any = self.request
        # A task that calls itself as a function still sees its message's context.
        from_message = not (context.called_directly or context.get("distlock_entered"))
        body = partial(self._with_lease, partial(super().__call__, *args, **kwargs))
        if from_message:
            context.distlock_entered = True
        if from_message and not context.is_eager:
            return Delivery(self, args, kwargs).run(body)
        return self._run_directly(args, kwargs, body)

    def push_request(self, *args: Any, **kwargs: Any) -> None:
        """Celery 5.4 would give an eager run an empty request, as ``__call__`` is overridden."""
        super().push_request(*args, **vars(self.request) | kwargs)

    @property
    def _rules(self) -> _Rules:
        """Options can change after the definition, as by ``task_annotations``."""
        if (options := _all_options(self)) != self._validated[0]:
            self._validated = options, self._validate()
        return self._validated[1]

    def _validate(self) -> _Rules:
        options = {name: getattr(self, name) for name in _POLICY_OPTIONS}
        policy = Policy(self.name, self._run_signature, _headers.carry, **options)
        concurrency = self.concurrency
        if inspect.ismethod(concurrency) and concurrency.__self__ is self:
            concurrency = concurrency.__func__  # Celery keeps options in the class.
        limit = limit_from(policy, concurrency, self.concurrency_on, self.concurrency_group)
        return _Rules(policy, limit)

    def _headers(self, args: Any, kwargs: Any, options: dict[str, Any]) -> dict[str, Any]:
        headers = dict(options.get("headers") or {})
        for name in (_headers.DEFERRALS, _headers.TICKET):  # A retry starts afresh.
            headers.pop(name, None)
        headers[_headers.KEY] = self._digest(args, kwargs)
        headers[_headers.SENT] = repr(time.time())
        if limit := self._rules.limit:
            headers[_headers.LIMIT] = limit.digest(*self._dumped(args, kwargs))
        if serializer := options.get("serializer"):
            headers[_headers.SERIALIZER] = serializer  # A worker cannot tell, to defer it.
        return headers

    def _run_directly(self, args: Any, kwargs: Any, body: Callable[[Lease], Any]) -> Any:
        """It cannot wait, so it raises ``LockBusy``, and it starts no cool-down."""
        policy, limit = self._rules
        locks = [TaskLock(policy, run_name(self.name, self._digest(args, kwargs)), {})]
        if limit:
            args, kwargs = self._dumped(args, kwargs)
            locks.insert(0, limit.lock(limit.digest(args, kwargs), args, kwargs, {}))
        run = Run(locks)
        try:
            with run.blocks:
                return body(run.lease)
        finally:
            waker_for(self.app, policy.lease, policy.queue_ttl).make_way(locks)

    def _with_lease(self, body: Callable[[], Any], lease: Lease) -> Any:
        previous = _leases.set(_leases.get({}) | {self.name: lease})
        try:
            return body()
        finally:
            _leases.reset(previous)

    def _digest(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        key = self.unique_key(args, kwargs)
        if getattr(self.unique_key, "__func__", None) is not UniqueTaskMixin.unique_key:
            key = self._rules.policy.carried(key, "The unique key")
        return digest_of(key)

    def _dumped(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """With ``pydantic=True``, Celery 5.7 sends models as their fields."""
        dump = getattr(self, "_dump_pydantic_arguments", None)
        return dump(args, kwargs) if dump else (args, kwargs)


class UniqueTask(UniqueTaskMixin, _DjangoBase):
    """The mixin on Celery's Django task, which adds ``delay_on_commit``."""


class _NotRunning(LockError, AttributeError):
    """An AttributeError too, so that tools which inspect a task pass over ``lease``."""
