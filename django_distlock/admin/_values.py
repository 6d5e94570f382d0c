"""A form field's value: as a browser would send it back, as it is compared, and in words."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib.admin.utils import display_for_field, display_for_value
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.forms.widgets import Input
from django.template.defaultfilters import linebreaksbr, yesno

MULTIPLE_CHOICE = (forms.MultipleChoiceField, forms.ModelMultipleChoiceField)


def as_submitted(field: forms.Field, initial: Any) -> Any:
    """What the field's widget would yield if it were shown with this value and left alone.

    For an unusual widget this may be wrong. The field then counts as changed by the user.
    """
    value, widget = field.prepare_value(initial), field.widget
    if isinstance(field, forms.MultiValueField) and isinstance(widget, forms.MultiWidget):
        parts: Any = value if isinstance(value, (list, tuple)) else widget.decompress(value)
        return [_through(each, part) for each, part in zip(widget.widgets, parts, strict=False)]
    return _through(widget, value)


def comparable(field: forms.Field, value: Any) -> Any:
    """The same for submitted values that mean the same."""
    if isinstance(field, forms.MultiValueField) and isinstance(value, list):
        return [comparable(each, part) for each, part in zip(field.fields, value, strict=False)]
    if isinstance(field, MULTIPLE_CHOICE):
        return sorted(map(str, value or ()))
    if isinstance(field, (forms.ModelChoiceField, forms.FileField)):
        return "" if value is None else str(value)
    is_text = type(field).to_python is forms.CharField.to_python and isinstance(value, str)
    if not (is_text and value):  # It would be stripped, and removing a space is an edit too.
        try:
            value = field.to_python(value)
        except ValidationError:
            return ["invalid", str(value)]
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", value)  # A browser sends every line break as CR LF.
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return value.normalize() if isinstance(value, Decimal) and value.is_finite() else value


def stored_values(row: Model) -> dict[str, str]:
    """In full, as a widget may show less. It leaves out objects whose text is their address."""
    deferred = row.get_deferred_fields()
    texts = {
        field.name: json.dumps(field.value_from_object(row), sort_keys=True, default=str)
        for field in row._meta.concrete_fields
        if field.editable and field.attname not in deferred
    }
    return {name: text for name, text in texts.items() if not re.search(r" at 0x\w+>", text)}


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
    is_text = isinstance(widget, (Input, forms.Textarea))
    if is_text and not isinstance(widget, (forms.CheckboxInput, forms.FileInput)):
        return widget.value_from_datadict({"value": widget.format_value(value) or ""}, {}, "value")
    return value
