"""A form field's value: as a browser would send it back, as a digest, and in words."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib.admin.utils import display_for_field, display_for_value
from django.core.exceptions import ValidationError
from django.forms.widgets import Input
from django.template.defaultfilters import linebreaksbr, yesno
from django.utils.crypto import salted_hmac

MULTIPLE_CHOICE = (forms.MultipleChoiceField, forms.ModelMultipleChoiceField)


def as_submitted(field: forms.Field, initial: Any) -> Any:
    """What the field's widget would yield if it were shown with this value and left alone."""
    return _through(field.widget, field.prepare_value(initial))


def digest_of(field: forms.Field, submitted: Any) -> str:
    """Keyed, since the page must not give away a value that its widget hides."""
    text = json.dumps(_comparable(field, submitted), sort_keys=True, default=str)
    return salted_hmac(__package__, text, algorithm="sha256").hexdigest()[:16]


def in_words(field: forms.Field, model_field: Any, value: Any) -> str:
    """As HTML. It is empty for no value."""
    text: Any
    if isinstance(field, forms.ModelChoiceField):
        rows: Any = field.queryset
        keys = field.prepare_value(value)
        keys = keys if isinstance(keys, list) else [keys]
        found = rows.model._base_manager.using(rows.db).filter(
            **{f"{field.to_field_name or 'pk'}__in": keys}
        )
        text = ", ".join(str(field.label_from_instance(row)) for row in found)
    elif isinstance(value, bool):
        text = yesno(value)
    elif model_field is None:
        text = display_for_value(value, "")
    else:
        text = display_for_field(value, model_field, "")
    return linebreaksbr(text)


def _through(widget: Any, value: Any) -> Any:
    if isinstance(widget, forms.MultiWidget):
        parts: Any = value if isinstance(value, (list, tuple)) else widget.decompress(value)
        return [_through(each, part) for each, part in zip(widget.widgets, parts, strict=False)]
    is_text = isinstance(widget, (Input, forms.Textarea))
    if is_text and not isinstance(widget, (forms.CheckboxInput, forms.FileInput)):
        return widget.value_from_datadict({"value": widget.format_value(value) or ""}, {}, "value")
    return value


def _comparable(field: forms.Field, value: Any) -> Any:
    if isinstance(field, forms.MultiValueField) and isinstance(value, list):
        return [_comparable(each, part) for each, part in zip(field.fields, value, strict=False)]
    if isinstance(field, MULTIPLE_CHOICE):
        return sorted(map(str, value or ()))
    if isinstance(field, (forms.ModelChoiceField, forms.FileField)):
        return "" if value is None else str(value)
    try:
        value = field.to_python(value)
    except ValidationError:
        return ["invalid", str(value)]
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", value)  # A browser sends every line break as CR LF.
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return value.normalize() if isinstance(value, Decimal) and value.is_finite() else value
