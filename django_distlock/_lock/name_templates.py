"""Names such as ``"cart:{request.user.pk}"``, filled from a call's arguments."""

import inspect
import re
from collections import deque
from collections.abc import Callable, Mapping, MappingView
from dataclasses import fields, is_dataclass
from functools import partial
from string import Formatter
from types import SimpleNamespace
from typing import Any

from django.db.models import Manager, Model, QuerySet
from django.utils.functional import Promise

from django_distlock._lock.names import name_of

_FORMATTER = Formatter()
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+[>;,]")
_UNSTEADY: dict[Any, str] = {
    (set, frozenset): "a set, whose order differs between processes",
    (QuerySet, Manager): "a queryset or a manager, whose text does not tell its rows",
    Model: "an instance inside another value, where its text need not tell its row",
    Promise: "lazy text, which can depend on the language",
}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """How the function will be called, which ``__wrapped__`` misstates for Django's views."""
    if view_class_of(function):
        return inspect.signature(lambda request, *args, **kwargs: None)
    # method_decorator hands over a partial of the bound method, dressed as the unbound one.
    inner = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if isinstance(inner, partial):
        return inspect.signature(partial(inner.func, *inner.args, **inner.keywords))
    return inspect.signature(function)


def view_class_of(function: Callable[..., Any]) -> type | None:
    """The class behind ``as_view()``. Django REST framework's viewsets call it ``cls``."""
    return getattr(function, "view_class", None) or getattr(function, "cls", None)


class NameTemplate:
    def __init__(
        self, template: str, signature: inspect.Signature, function: str, what: str = "lock name"
    ) -> None:
        self._title = f"{what} {template!r}"
        try:
            self._parts = list(_FORMATTER.parse(template))
        except ValueError as error:
            raise ValueError(f"The {what} {template!r} is no valid template: {error}.") from None
        self.fields = [field for _, field, _, _ in self._parts if field is not None]
        for field in self.fields:
            argument = re.split(r"[.\[]", field)[0]
            if not accepts(signature, argument):
                raise ValueError(
                    f"The {what} {template!r} has the field {{{field}}}, but "
                    f"{function}({', '.join(signature.parameters)}) has no {argument!r}."
                )

    def fill(self, arguments: dict[str, Any], instances: list[Model]) -> str:
        """Fields that are model instances are added to ``instances``."""
        pieces = []
        for literal, field, spec, conversion in self._parts:
            pieces.append(literal)
            if field is not None:
                value = self._value(field, arguments)
                if isinstance(value, Model):
                    instances.append(value)
                    value = name_of(value)
                if flaw := _flaw_of(value, repr if conversion in ("r", "a") else format):
                    raise ValueError(
                        f"{{{field}}} in the {self._title} has {flaw}. Use a field that is the "
                        "same in every process, such as an id, or build the text with key=."
                    )
                pieces.append(format(_FORMATTER.convert_field(value, conversion), spec or ""))
        return "".join(pieces)

    def _value(self, field: str, arguments: dict[str, Any]) -> Any:
        where = f"{{{field}}} in the {self._title}"
        try:
            value, _ = _FORMATTER.get_field(field, (), arguments)
        except (AttributeError, LookupError) as error:
            raise ValueError(f"{where} cannot be filled from this call: {error!r}.") from error
        if value is None or getattr(value, "is_anonymous", None) is True:
            raise ValueError(f"{where} is {value}, so all such callers would share one lock.")
        return value


def _flaw_of(value: Any, show: Callable[[Any], str] = repr) -> str | None:
    """Why the value's text would differ between processes, or be that of another value."""
    if isinstance(value, (str, bytes, int)):
        return None
    for kind, flaw in _UNSTEADY.items():
        if isinstance(value, kind):
            return flaw
    has_own_text = show is format and value.__class__.__str__ is not object.__str__
    if not has_own_text and (parts := _parts_of(value)) is not None:
        return next(filter(None, map(_flaw_of, parts)), None)
    if inspect.isroutine(value) or _ADDRESS.search(show(value)):
        return "a function or a memory address, which no other process shares"
    return None


def _parts_of(value: Any) -> Any:
    """What a container's text is made of."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, each.name) for each in fields(value) if each.repr]
    return value if isinstance(value, (list, tuple, deque, MappingView)) else None


def accepts(signature: inspect.Signature, argument: str) -> bool:
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return argument in parameters or (takes_any and argument.isidentifier())


def bind(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, with its defaults, and those in ``**kwargs`` spread out."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return {**bound.kwargs, **bound.arguments}
