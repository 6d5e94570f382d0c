"""Merges a submitted form with what others have saved since it was shown.

A form carries a digest of each value that it showed. Comparing those with the submitted values
tells what the user changed, and comparing them with the row tells what others changed.

Each form has its own copies of its fields and widgets, so they are adjusted in place. That works
with any form class and any template.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import FieldDoesNotExist, ValidationError
from django.db import models
from django.forms.formsets import DELETION_FIELD_NAME, ORDERING_FIELD_NAME
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from django.utils.text import capfirst, get_text_list
from django.utils.translation import gettext as _

from django_distlock.admin._values import MULTIPLE_CHOICE, as_submitted, digest_of, in_words

SHOWN = "_shown"


def edit_of(form: Any) -> "Edit":
    """The first call must come before the form is validated or rendered."""
    if "_distlock_edit" not in vars(form):
        form._distlock_edit = Edit(form)
    edit: Edit = form._distlock_edit
    return edit


class Edit:
    """One form for a row that existed when it was shown."""

    def __init__(self, form: Any) -> None:
        self.touched: set[str] = set()  # By the user.
        self.overtaken: list[str] = []  # Changed by someone else.
        self.conflicts: list[str] = []
        self.is_gone = False
        self._form = form
        self._fields = {n: field for n, field in form.fields.items() if self._is_tracked(n, field)}
        self._current = {
            name: as_submitted(field, form.get_initial_for_field(field, name))
            for name, field in self._fields.items()
        }
        # If the form comes back, it shows or names each current value. So those count as seen.
        self._seen = {n: digest_of(self._fields[n], value) for n, value in self._current.items()}
        if form.is_bound:
            self._merge(self._read_shown())
        self._carrier: str | None = None
        for name, field in self._fields.items():
            field.widget.render = partial(self._render, name, field.widget.render)

    @property
    def is_deleted(self) -> bool:
        """Whether the user has ticked the row for deletion."""
        form = self._form
        return DELETION_FIELD_NAME in form.fields and bool(form[DELETION_FIELD_NAME].data)

    @property
    def writes_row(self) -> bool:
        form = self._form
        is_wanted = bool(self.touched) or self.is_deleted or form.has_changed()
        return is_wanted and not form.instance._state.adding

    def row_error(self) -> str | None:
        """What stands in the way of a formset's row as a whole."""
        form = self._form
        kind = form.instance._meta.verbose_name
        if self.is_gone and self.touched and not self.is_deleted:
            return _(
                "Someone else has removed the %(kind)s whose %(fields)s you changed. "
                "Save again to go on without it."
            ) % {"kind": kind, "fields": self._labels(sorted(self.touched))}
        if self.is_deleted and self.overtaken:
            return _(
                "Someone else has changed the %(fields)s of “%(row)s”, which you are deleting. "
                "Save again to delete it all the same."
            ) % {"row": form.instance, "fields": self._labels(self.overtaken)}
        return None

    def _is_tracked(self, name: str, field: forms.Field) -> bool:
        is_of_formset = name in (DELETION_FIELD_NAME, ORDERING_FIELD_NAME)
        is_link = isinstance(field, forms.models.InlineForeignKeyField)
        is_key = name == self._form.instance._meta.pk.name and field.widget.is_hidden
        varies = callable(self._form.initial.get(name, field.initial))
        return not (is_of_formset or is_link or is_key or varies or field.disabled)

    def _read_shown(self) -> dict[str, str]:
        """Empty for a post that no page of ours made, which is then saved as Django would."""
        with suppress(ValueError):
            shown = json.loads(self._form.data.get(self._form.add_prefix(SHOWN), ""))
            if isinstance(shown, dict):
                return {name: shown[name] for name in self._fields if name in shown}
        return {}

    def _merge(self, shown: dict[str, str]) -> None:
        form, key = self._form, self._form.instance._meta.pk.name
        submitted = {name: self._submitted_digest(name, shown[name]) for name in shown}
        self.touched = {name for name in shown if submitted[name] != shown[name]}
        if form.instance._state.adding:
            was_listed = form.add_prefix(key) in form.data
            if (shown or not was_listed) and key not in self.touched:
                self._pass_over(submitted)
            return
        self.overtaken = [name for name in shown if self._seen[name] != shown[name]]
        for name in shown:
            self._fields[name].show_hidden_initial = False  # Django's older record of the same.
            if name not in self.touched:
                self._keep_current(name)
            elif name in self.overtaken and submitted[name] != self._seen[name]:
                self._refuse(name)

    def _submitted_digest(self, name: str, shown: str) -> str:
        form, field = self._form, self._fields[name]
        value = field.widget.value_from_datadict(form.data, form.files, form.add_prefix(name))
        if isinstance(field, forms.FileField):
            return shown if value is None else "a new file, or none"
        digest = digest_of(field, value)
        # A digest ignores the order of choices, which some fields care about.
        is_reordered = (
            isinstance(field, MULTIPLE_CHOICE)
            and digest == shown == self._seen[name]
            and field.has_changed(form.get_initial_for_field(field, name), value)
        )
        return "another order" if is_reordered else digest

    def _pass_over(self, submitted: dict[str, str]) -> None:
        """The row has been deleted. Django would refuse its hidden key, with no visible error."""
        self.is_gone, self._seen = True, submitted
        self._form.empty_permitted = True
        self._form.has_changed = lambda: False

    def _keep_current(self, name: str) -> None:
        field: Any = self._fields[name]
        if isinstance(field, forms.FileField):  # With no upload, Django keeps the file anyway.
            return
        stored, clean = self._form.initial.get(name), field.clean

        def clean_to_stored(value: Any) -> Any:
            cleaned = clean(value)  # It may have lost microseconds, or spaces at its ends.
            return stored if type(stored) is type(cleaned) else cleaned

        field.widget.value_from_datadict = lambda *args: self._current[name]
        field.has_changed = lambda *args: False
        field.clean = clean_to_stored

    def _refuse(self, name: str) -> None:
        field: Any = self._fields[name]
        self.conflicts.append(name)
        if self._model_field(name) is None:
            del self._seen[name]  # The form may make up a new value each time, as from a clock.

        def refuse(*args: Any) -> None:
            advice = _("Save again to replace that with yours.")
            if isinstance(field, forms.FileField):
                advice = _("Make your choice again to replace that.")
            raise ValidationError(format_html("{} {}", self._news(name), advice), code="conflict")

        field.clean = refuse

    def _news(self, name: str) -> str:
        field = self._fields[name]
        if isinstance(field.widget, forms.PasswordInput):
            return _("Someone else has changed this.")
        value = self._form.get_initial_for_field(field, name)
        if words := in_words(field, self._model_field(name), value):
            return format_html(_("Someone else has changed this to “{}”."), words)
        return _("Someone else has emptied this.")

    def _model_field(self, name: str) -> Any:
        with suppress(FieldDoesNotExist):
            field = self._form.instance._meta.get_field(name)
            return field if isinstance(field, models.Field) else None
        return None

    def _labels(self, names: list[str]) -> str:
        return str(get_text_list([f"“{capfirst(self._form[n].label)}”" for n in names], _("and")))

    def _render(self, name: str, render: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        """One widget carries all the digests, as Django limits the number of fields in a post."""
        html = render(*args, **kwargs)
        self._carrier = self._carrier or name
        if name != self._carrier:
            return html
        hidden = '<input type="hidden" name="{}" value="{}" autocomplete="off">'
        seen = format_html(hidden, self._form.add_prefix(SHOWN), json.dumps(self._seen))
        return mark_safe(html + seen)  # A form does not escape what its widgets render either.
