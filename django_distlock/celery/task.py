"""The task classes. Stored results name this module, through ``_NotRunning``."""

import inspect
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from uuid import uuid4

from celery.contrib.django.task import DjangoTask
from django.db import transaction

from django_distlock._conf import get_config
from django_distlock._lock import Lease
from django_distlock._support.durations import Duration
from django_distlock._tasks.paces import Turn
from django_distlock._tasks.policy import Names, Policy, digest_of, run_name
from django_distlock._tasks.runs import Run, TaskLock
from django_distlock.celery import _building, _bursts, _headers, _outbox, _results, _sender
from django_distlock.celery._delivery import Delivery
from django_distlock.celery._limits import Concurrency, Limit, TaskRate, is_set
from django_distlock.celery._sweep import waker_for
from django_distlock.celery._twins import AWAITED_BY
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
_LIMIT_OPTIONS = ("concurrency", "concurrency_on", "concurrency_group")
_PACING_OPTIONS = ("rate", "rate_on", "rate_group", "rate_scoped", "debounce", "debounce_max")
_all_options = attrgetter(*_POLICY_OPTIONS, *_LIMIT_OPTIONS, *_PACING_OPTIONS)

_leases: ContextVar[dict[str, Lease]] = ContextVar("distlock_task_leases")
_on_commit: ContextVar[Any] = ContextVar("distlock_task_on_commit", default=None)


class _Rules(NamedTuple):
    policy: Policy
    limit: Limit | None
    rate: TaskRate | None
    debounce: _bursts.Debounce | None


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
        rate: The most runs that start in any window, on all workers, such as "10/s".
        rate_on: The arguments whose values each have a rate of their own.
        rate_group: Tasks with the same group share their rates.
        rate_scoped: False gives one rate to all tenants, who would otherwise each have their own.
        debounce: Run once, this long after the last of a burst of twins, with its arguments.
        debounce_max: And no later than this after the first. By default, ten times as long.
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
    rate: str | None = None
    rate_on: Names | None = None
    rate_group: str | None = None
    rate_scoped: bool = True
    debounce: Duration | None = None
    debounce_max: Duration | None = None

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
        policy, _, _, debounce = self._rules
        must_send = bool(task_id) or any(map(options.get, AWAITED_BY))
        options["task_id"] = task_id or str(uuid4())
        options["headers"] = self._headers(args or (), kwargs or {}, options)
        publish = partial(super().apply_async, args, kwargs, **options)
        is_debounced = debounce and not (
            must_send or options.get("countdown") or options.get("eta")
        )
        if _on_commit.get() is self:
            _on_commit.set(None)  # A hook may send calls of its own.
            line = _outbox.ALONE if must_send or not policy.takes_claims else _outbox.UNIQUE
            if call := _building.build(self, options, publish):
                _outbox.store(self, call, _outbox.DEBOUNCED if is_debounced else line)
            return self.AsyncResult(options["task_id"])
        if not policy.takes_claims or self.app.conf.task_always_eager:
            return _results.own(publish())
        if is_debounced:
            call = _building.build(self, options, publish)
            burst_id = _bursts.join(self, call) if call else options["task_id"]
            ignored = options.get("ignore_result", self.ignore_result)
            result = _results.of_twin(self, burst_id, ignored)
            result.duplicate = burst_id != options["task_id"]
            return result
        return _sender.send(self, options, publish, must_send)

    def delay_on_commit(self, *args: Any, **kwargs: Any) -> None:
        """Store the call in the open transaction. Once that commits, the call is sure to be sent.

        Args:
            *args: The task's arguments.
            **kwargs: Its keyword arguments.
        """
        self._call_on_commit(partial(self.delay, *args, **kwargs))

    def apply_async_on_commit(self, *args: Any, **kwargs: Any) -> None:
        """As ``delay_on_commit``.

        Args:
            *args: As for ``apply_async``.
            **kwargs: As for ``apply_async``.
        """
        if kwargs.get("producer"):
            raise TypeError(
                "A stored call is sent to the app's own broker, so it takes no producer=."
            )
        self._call_on_commit(partial(self.apply_async, *args, **kwargs))

    def _call_on_commit(self, send: Callable[[], Any]) -> None:
        senders = (self.delay, self.apply_async)  # A user's test expects its mock at the commit.
        is_mocked = any(not inspect.ismethod(each) or hasattr(each, "mock") for each in senders)
        if self.app.conf.task_always_eager or is_mocked:
            transaction.on_commit(send)
            return
        previous = _on_commit.set(self)
        try:
            send()
        finally:
            _on_commit.reset(previous)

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
        limit: Any = (concurrency, self.concurrency_on, self.concurrency_group)
        rate: Any = (self.rate, self.rate_on, self.rate_group)
        return _Rules(
            policy,
            Limit(policy, *limit) if is_set(policy, "concurrency", *limit) else None,
            TaskRate(policy, *rate, scoped=self.rate_scoped)
            if is_set(policy, "rate", *rate)
            else None,
            _bursts.debounce_from(policy, self.debounce, self.debounce_max),
        )

    def _headers(self, args: Any, kwargs: Any, options: dict[str, Any]) -> dict[str, Any]:
        headers = dict(options.get("headers") or {})
        for name in _headers.OF_ONE_MESSAGE:
            headers.pop(name, None)
        headers[_headers.KEY] = self._digest(args, kwargs)
        headers[_headers.SENT] = repr(time.time())
        _, limit, rate, _ = self._rules
        for name, grouped in ((_headers.LIMIT, limit), (_headers.RATE, rate)):
            if grouped:
                headers[name] = grouped.digest(*self._dumped(args, kwargs))
        if serializer := options.get("serializer"):
            headers[_headers.SERIALIZER] = serializer  # A worker cannot tell, to defer it.
        return headers

    def _run_directly(self, args: Any, kwargs: Any, body: Callable[[Lease], Any]) -> Any:
        """It waits for no lock, so it raises ``LockBusy``, and it starts no cool-down."""
        policy, limit, rate, debounce = self._rules
        locks = [TaskLock(policy, run_name(self.name, self._digest(args, kwargs)), {})]
        args, kwargs = self._dumped(args, kwargs)
        if limit:
            locks.insert(0, limit.lock(limit.digest(args, kwargs), args, kwargs, {}))
        run = Run(locks)
        try:
            with run.blocks:
                if rate:
                    wait = get_config().wait
                    turn = Turn(rate.pace(rate.digest(args, kwargs)), self.name)
                    turn.take(inf if wait is None else wait)
                return body(run.lease)
        finally:
            waker = waker_for(self.app, policy.lease, policy.queue_ttl)
            has_other_lines = bool(debounce or rate)
            waker.make_way(
                locks[0].name, locks[-1].name, has_waited=False, has_other_lines=has_other_lines
            )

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


class UniqueTask(UniqueTaskMixin, _DjangoBase):  # type: ignore[misc]
    """The mixin on Celery's Django task."""


class _NotRunning(LockError, AttributeError):
    """An AttributeError too, so that tools which inspect a task pass over ``lease``."""
