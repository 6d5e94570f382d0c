"""Turns what callers pass into lock names. Names are a stored format."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet

from django_distlock.exceptions import NameTooLong

Target = str | Model
Targets = Target | Iterable[Target]

LONGEST_NAME = 1000
MOST_NAMES = 1000


class LazyRows(tuple[Any, ...]):
    """The rows of a queryset that the caller has yet to read, and may read inside the block."""

    queryset: Any

    def read_again(self) -> None:
        """Let it give the locked rows that still match, as they are now."""
        locked = {row.pk for row in self}
        rows = [row for row in self.queryset.all() if row.pk in locked]
        self.queryset._result_cache, self.queryset._prefetch_done = rows, True


def flatten(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Accept the targets as arguments, or as one list, queryset or other iterable."""
    if len(arguments) == 1:
        only = arguments[0]
        if isinstance(only, QuerySet) and only._result_cache is None:
            arguments = LazyRows(only[: MOST_NAMES + 1])
            arguments.queryset = only
        elif not isinstance(only, (str, bytes, Model)) and _is_collection(only):
            arguments = tuple(islice(only, MOST_NAMES + 1))
    if len(arguments) > MOST_NAMES:
        raise ValueError(f"One call can lock up to {MOST_NAMES:,} names.")
    return arguments


def name_of(target: object, longest: int = LONGEST_NAME) -> str:
    if isinstance(target, str):
        name = target[:]  # A plain string, also from an enum member or a lazy object.
    elif isinstance(target, Model):
        name = _instance_name(target)
    else:
        kind = target.__class__.__name__
        raise TypeError(f"A lock's name is a string or a model instance, not {kind}.")
    if not name:
        raise ValueError("A lock's name cannot be empty.")
    if len(name) > longest:
        raise NameTooLong(
            f"A lock's name is too long: it has {len(name):,} characters, "
            f"and the limit is {longest:,}."
        )
    return name


def label_of(name: str) -> str:
    """The part before the first colon, which for an instance is its model."""
    return name.partition(":")[0]


class RowKey(NamedTuple):
    model: type[Model]
    keys: list[Any]

    @property
    def pk(self) -> Any:
        return tuple(self.keys) if len(self.keys) > 1 else self.keys[0]


def row_named(name: str) -> RowKey | None:
    """The row that has this name, whether it came from an instance or was written as text."""
    label, _, text = name.partition(":")
    if not (text and "." in label):
        return None
    app, _, model_name = label.partition(".")
    model: Any = apps.all_models.get(app, {}).get(model_name)
    if not model:
        return None
    fields, parts = model._meta.pk_fields, [text]
    if len(fields) > 1:
        parts = [re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"(?s)(?:\\.|[^,])+", text)]
    try:
        return RowKey(model, [_key_from(*pair) for pair in zip(fields, parts, strict=True)])
    except (TypeError, ValidationError, ValueError):
        return None


def _key_from(field: Any, text: str) -> Any:
    is_binary = field.get_internal_type() == "BinaryField"
    return bytes.fromhex(text) if is_binary else field.to_python(text)


def _is_collection(value: object) -> bool:
    # A lazy object claims to be iterable whatever it wraps, and a lazy translation, whose
    # text depends on the language, would be taken letter by letter.
    kind = value.__class__
    return issubclass(kind, Iterable) and not hasattr(kind, "casefold")


def _instance_name(instance: Model) -> str:
    """Proxies and multi-table children are views of their root model's row, so they share it."""
    model: Any = instance._meta.concrete_model
    options, key = model._meta, instance.pk
    while links := [link for link in options.parents.values() if link]:
        link = next((link for link in links if link.primary_key), links[0])
        if not link.primary_key:
            key = getattr(instance, link.attname)
        options = link.related_model._meta.concrete_model._meta
        if key is None:
            key = getattr(instance, options.pk.attname)

    fields = options.pk_fields
    composite = isinstance(key, (tuple, list)) and options.pk.column is None
    values = key if composite else [key]
    parts = [_key_text(instance, *pair) for pair in zip(fields, values, strict=True)]
    if composite:
        parts = [part.replace("\\", "\\\\").replace(",", "\\,") for part in parts]
    return f"{options.label_lower}:{','.join(parts)}"


def _key_text(instance: Model, field: Any, value: Any) -> str:
    """One spelling for all values that the database holds equal."""
    model = instance._meta.label
    if value is None or value == "" or hasattr(value, "resolve_expression"):
        raise ValueError(f"This {model} has no primary key to lock. Save it first.")
    try:
        value = field.to_python(value)
    except ValidationError as error:
        raise ValueError(f"{value!r} is not a primary key of {model}.") from error
    if isinstance(value, Decimal):
        return f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, (bytes, memoryview)):
        return value.hex()
    return (
        value[:] if isinstance(value, str) else str(int(value) if isinstance(value, int) else value)
    )
