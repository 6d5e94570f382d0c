"""Names such as ``"cart:{request.user.pk}"``, filled from a call's arguments."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from string import Formatter
from typing import Any

from django.db.models import Model

from django_distlock._core.names import name_of

_FORMATTER = Formatter()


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
        self,
        template: str,
        signature: inspect.Signature,
        function_name: str,
        what: str = "lock name",
    ) -> None:
        self._template = template
        self._what = what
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
                    f"{function_name}({', '.join(signature.parameters)}) has no {argument!r}."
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
                pieces.append(format(_FORMATTER.convert_field(value, conversion), spec or ""))
        return "".join(pieces)

    def _value(self, field: str, arguments: dict[str, Any]) -> Any:
        where = f"{{{field}}} in the {self._what} {self._template!r}"
        try:
            value, _ = _FORMATTER.get_field(field, (), arguments)
        except (AttributeError, LookupError) as error:
            raise ValueError(f"{where} cannot be filled from this call: {error!r}.") from error
        if value is None or getattr(value, "is_anonymous", None) is True:
            raise ValueError(f"{where} is {value}, so all such callers would share one lock.")
        kind: Any = value.__class__
        if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
            raise ValueError(f"{where} would be a memory address, which no other process shares.")
        return value


def accepts(signature: inspect.Signature, argument: str) -> bool:
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return argument in parameters or (takes_any and argument.isidentifier())


def bind(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, with its defaults, and those in ``**kwargs`` spread out."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return {**bound.kwargs, **bound.arguments}
