import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Model

from django_distlock._leases.io import ASYNCIO, BLOCKING, finish
from django_distlock._lock.name_templates import NameTemplate, bind, signature_of, view_class_of
from django_distlock._lock.names import flatten, name_of
from django_distlock._lock.options import LONGEST_NOTE, Options
from django_distlock._lock.pacing import block_for
from django_distlock._lock.request import Request
from django_distlock.exceptions import LockBusy


def decorate(function: Any, targets: tuple[Any, ...] | None, options: Options) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__, targets, options))
    _refuse_unsuitable(function, targets, options)
    recipe = _Recipe(function, targets, options)
    wrap = _wrap_async if iscoroutinefunction(function) else _wrap_sync
    wrapper = wraps(function)(wrap(function, recipe, options.on_busy))
    wrapper.__dict__["_distlock_options"] = options  # For the system checks.
    return wrapper


def _refuse_unsuitable(function: Any, targets: tuple[Any, ...] | None, options: Options) -> None:
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"distlock decorates a function or a method, not {function!r}. "
            "For a class-based view, decorate its methods."
        )
    inner = inspect.unwrap(function)  # As under @contextmanager.
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError(
            "distlock cannot decorate a generator function: the lock would be freed before "
            "the body ran. Use a with block inside it."
        )
    if options.key and targets is not None:
        raise TypeError("Give distlock either a name or key=, not both.")
    if options.atomic and iscoroutinefunction(function):
        raise TypeError("atomic=True needs a synchronous function, as Django's transactions do.")


class _Recipe:
    """Works out what a call of the function locks."""

    def __init__(self, function: Any, targets: tuple[Any, ...] | None, options: Options) -> None:
        original = inspect.unwrap(function)
        while isinstance(original, partial):
            original = original.func
        title = _title_of(function, original)
        code = getattr(original, "__code__", None)
        self._site = f"{code.co_filename}:{code.co_firstlineno}" if code else title
        self._signature = signature_of(function)
        self._fixed: list[Any] = [title] if targets is None else []
        self._templates = []
        for target in targets or ():
            if not isinstance(target, str):
                self._fixed.append(target)
            elif (template := NameTemplate(target, self._signature, title)).fields:
                self._templates.append(template)
            else:
                self._fixed.append(template.fill({}, []))
        if not options.label and targets and all(isinstance(each, str) for each in targets):
            options = replace(options, label=", ".join(targets))
        self._options = options
        self._has_note_template = NameTemplate(options.note, self._signature, title, "note").fields

    def request(self, args: Any, kwargs: Any) -> Request:
        options = self._options
        targets: Sequence[Any] = self._fixed
        instances: list[Model] = []
        if self._templates or self._has_note_template:
            arguments = bind(self._signature, args, kwargs)
            targets = self._fixed + [each.fill(arguments, instances) for each in self._templates]
            if self._has_note_template:
                options = replace(options, note=options.note.format_map(arguments)[:LONGEST_NOTE])
        if options.key:
            targets = flatten((options.key(*args, **kwargs),))
        names = sorted(set(map(name_of, targets)))
        return Request.for_targets(
            names, [*targets, *instances] if instances else targets, options, self._site
        )


def _title_of(function: Any, original: Any) -> str:
    named = view_class_of(function) or original
    # method_decorator on an inherited method, such as dispatch, is not to share one lock with
    # every other view. The class that it was applied to has a wrapper of that method.
    bound = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if isinstance(bound, partial) and inspect.ismethod(bound.func):
        for cls in type(bound.func.__self__).__mro__:
            wrapper = vars(cls).get(original.__name__)
            if getattr(wrapper, "__wrapped__", None) is bound.func.__func__:
                return f"{cls.__module__}.{cls.__qualname__}.{original.__name__}"
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}.{named.__qualname__}"


def _wrap_sync(function: Any, recipe: _Recipe, on_busy: Callable[..., Any] | None) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        block = block_for(BLOCKING, recipe.request(args, kwargs))
        try:
            finish(block.enter())
        except LockBusy:
            if on_busy is None:
                raise
            return on_busy(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            finish(block.exit(error))
            raise
        finish(block.exit(None))
        return _refuse_unstarted(result)

    return wrapper


def _wrap_async(function: Any, recipe: _Recipe, on_busy: Callable[..., Any] | None) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            request = recipe.request(args, kwargs)
        except SynchronousOnlyOperation:  # The name needs a query, as request.user does.
            request = await sync_to_async(recipe.request)(args, kwargs)
        block = block_for(ASYNCIO, request)
        try:
            await block.enter()
        except LockBusy:
            if on_busy is None:
                raise
            answer = on_busy(*args, **kwargs)
            return await answer if inspect.isawaitable(answer) else answer
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            await block.exit(error)
            raise
        await block.exit(None)
        return result

    return wrapper


def _refuse_unstarted(result: Any) -> Any:
    """A plain function can return a coroutine, as ``dispatch`` does on an async view."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            f"The function returned the coroutine {result.__qualname__}, which would run after "
            "the lock was freed. Decorate the async function itself."
        )
    return result
