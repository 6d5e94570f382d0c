import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Model

from django_distlock.block import Block
from django_distlock.exceptions import LockBusy
from django_distlock.name_templates import NameTemplate, bind, signature_of, view_class_of
from django_distlock.names import flatten, name_of
from django_distlock.options import Options
from django_distlock.request import Request
from django_distlock.store.io import ASYNCIO, BLOCKING, finish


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
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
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
        named = view_class_of(function) or original
        named = named if hasattr(named, "__qualname__") else type(named)
        title = f"{named.__module__}.{named.__qualname__}"
        code = getattr(original, "__code__", None)
        self._site = f"{code.co_filename}:{code.co_firstlineno}" if code else title
        self._signature = signature_of(function)
        self._targets: list[Any] = [title] if targets is None else []
        for target in targets or ():
            if isinstance(target, str):
                target = NameTemplate(target, self._signature, named.__qualname__)
            self._targets.append(target)
        if not options.label and targets and all(isinstance(each, str) for each in targets):
            options = replace(options, label=", ".join(targets))
        self._options = options

    def targets_for(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        if self._options.key:
            return flatten((self._options.key(*args, **kwargs),))
        templates = [each for each in self._targets if isinstance(each, NameTemplate)]
        needs_arguments = any(template.fields for template in templates)
        arguments = bind(self._signature, args, kwargs) if needs_arguments else {}
        return tuple(
            each.fill(arguments) if isinstance(each, NameTemplate) else each
            for each in self._targets
        )

    def request(self, targets: tuple[Any, ...]) -> Request:
        instances = [each for each in targets if isinstance(each, Model)]
        names = sorted({name_of(target) for target in targets})
        return Request(names, instances, self._options, self._site)


def _wrap_sync(function: Any, recipe: _Recipe, on_busy: Callable[..., Any] | None) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        request, block = recipe.request(recipe.targets_for(args, kwargs)), Block(BLOCKING)
        try:
            finish(block.enter(request))
        except LockBusy:
            if on_busy is None:
                raise
            return on_busy(*args, **kwargs)
        return _refuse_unstarted(block.call(function, *args, **kwargs))

    return wrapper


def _wrap_async(function: Any, recipe: _Recipe, on_busy: Callable[..., Any] | None) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            targets = recipe.targets_for(args, kwargs)
        except SynchronousOnlyOperation:  # The name needs a query, as request.user does.
            targets = await sync_to_async(recipe.targets_for)(args, kwargs)
        request, block = recipe.request(targets), Block(ASYNCIO)
        try:
            await block.enter(request)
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
