"""Merges one submitted form with what others have saved since it was shown.

The page's record has two digests of each field: of what its widget would send back untouched, and
of the stored value. The first tells what the user changed, and the second what others changed.

Each form has its own copies of its fields and widgets, so they are adjusted in place.
"""

import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.forms.formsets import DELETION_FIELD_NAME, ORDERING_FIELD_NAME
from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_distlock.admin._shown import Shown, digest
from django_distlock.admin._values import (
    MULTIPLE_CHOICE,
    as_submitted,
    comparable,
    in_words,
    stored_values,
)


def key_of(prefix: str | None, pk: Any) -> list[str]:
    """Names a row on a page. It leaves out positions, which change as rows come and go."""
    return [re.sub(r"-\d+\b", "-", prefix or ""), str(pk)]


class Edit:
    """One form, not yet validated, for a row that existed when it was shown."""

    def __init__(self, form: Any, shown: Shown, pk: Any) -> None:
        self.form, self.key = form, key_of(form.prefix, pk)
        self.touched: list[str] = []  # By the user.
        self.overtaken: list[str] = []  # Changed by someone else.
        self.frozen: list[str] = []  # Sent by the page, but no longer in the form.
        self.conflicts: list[str] = []
        self._shown = shown
        self._stored, options = stored_values(form.instance), form.instance._meta
        self._model_fields = {each.name: each for each in (*options.fields, *options.many_to_many)}
        # The admin marks a row that may only be viewed like this. Its fields are not sent.
        is_viewed = getattr(form, "cleaned_data", None) is form.initial
        is_sent = form.is_bound and shown.is_from_page and not is_viewed
        for name, field in form.fields.items():
            if self._is_tracked(name, field):
                self._track(name, field, is_sent)
        if is_sent:
            self.frozen = [
                name
                for name in self._stored
                if name not in form.fields
                and any(form.add_prefix(name) + end in form.data for end in ("", "_0"))
                and shown.get([self.key, name])
            ]

    @property
    def is_deleted(self) -> bool:
        """Whether the user has ticked the row for deletion."""
        return DELETION_FIELD_NAME in self.form.fields and bool(self.form[DELETION_FIELD_NAME].data)

    def _is_tracked(self, name: str, field: forms.Field) -> bool:
        is_of_formset = name in (DELETION_FIELD_NAME, ORDERING_FIELD_NAME)
        is_link = isinstance(field, forms.models.InlineForeignKeyField)
        is_key = name == self.form.instance._meta.pk.name and field.widget.is_hidden
        varies = callable(self.form.initial.get(name, field.initial))
        return not (is_of_formset or is_link or is_key or varies or field.disabled)

    def _digest(self, name: str, value: Any) -> str:
        return digest(self.key, name, comparable(self.form.fields[name], value))

    def _track(self, name: str, field: Any, is_sent: bool) -> None:
        form, key = self.form, [self.key, name]
        initial = form.get_initial_for_field(field, name)
        current = as_submitted(field, initial)
        looks = self._digest(name, current)
        version = digest(key, self._stored[name]) if name in self._stored else looks
        # If the form comes back, it shows or names each current value. So those count as seen.
        self._shown.put(key, looks, version)
        if not is_sent:
            return

        field.show_hidden_initial = False  # Django's older record of the same.
        value = field.widget.value_from_datadict(form.data, form.files, form.add_prefix(name))
        record = self._shown.get(key)
        looked, old_version = record if len(record) == 2 else (looks, None)
        is_file = isinstance(field, forms.FileField)
        if value is None and (is_file or old_version is None):  # The page sent no such input.
            sent, differs = looked, False
        elif is_file:
            sent, differs = "a new file, or none", True
        else:
            sent = self._digest(name, value)
            differs = sent != looks and field.has_changed(initial, value)
        # A digest ignores the order of choices, which some fields care about.
        is_reordered = (
            isinstance(field, MULTIPLE_CHOICE)
            and sent == looked == looks
            and field.has_changed(initial, value)
        )
        # A form may make up a field's value anew each time, as from a clock. After one conflict,
        # such a field goes by the whole row, or it could never be saved.
        whole_row = None if name in self._model_fields else digest(key, self._stored)
        is_overtaken = old_version is None or old_version not in (version, whole_row)
        if is_overtaken:
            self.overtaken.append(name)

        if sent != looked or is_reordered:
            self.touched.append(name)
            if is_overtaken and differs:
                self._refuse(name, field, is_known=old_version is not None)
                self._shown.put(key, looks, whole_row or version)
        elif is_overtaken or sent == looks:
            self._keep_current(name, field, current)

    def _keep_current(self, name: str, field: Any, current: Any) -> None:
        if isinstance(field, forms.FileField):  # With no upload, Django keeps the file anyway.
            return
        stored, clean = self.form.initial.get(name), field.clean

        def clean_to_stored(value: Any) -> Any:
            cleaned = clean(value)  # It may have lost microseconds, or spaces at its ends.
            return stored if type(stored) is type(cleaned) else cleaned

        field.widget.value_from_datadict = lambda *args: current
        field.has_changed = lambda *args: False
        field.clean = clean_to_stored

    def _refuse(self, name: str, field: Any, is_known: bool) -> None:
        self.conflicts.append(name)

        def refuse(*args: Any) -> None:
            advice = _("Save again to replace that with yours.")
            if isinstance(field, forms.FileField):
                advice = _("Make your choice again to replace that.")
            elif is_secret(field):
                advice = _("Type yours again to replace that.")
            news = self._news(name, field, is_known)
            raise ValidationError(format_html("{} {}", news, advice), code="conflict")

        field.clean = refuse

    def _news(self, name: str, field: Any, is_known: bool) -> str:
        if isinstance(field.widget, forms.PasswordInput):
            if is_known:
                return _("Someone else has changed this.")
            return _("Someone else may have changed this.")
        value = self.form.get_initial_for_field(field, name)
        words = in_words(field, self._model_fields.get(name), value)
        if not is_known:
            return format_html(_("Someone else may have changed this. It is now “{}”."), words)
        if words:
            return format_html(_("Someone else has changed this to “{}”."), words)
        return _("Someone else has emptied this.")


def is_secret(field: forms.Field) -> bool:
    return isinstance(field.widget, forms.PasswordInput) and not field.widget.render_value


def ask_again(form: Any) -> None:
    """A form that comes back has lost its files and passwords, so it must say so."""
    for each in form:
        if each.errors:
            continue
        if upload := form.files.get(each.html_name) or form.files.get(f"{each.html_name}_0"):
            text = _("“%(name)s” was not saved. Choose the file again.") % {"name": upload.name}
            form.add_error(each.name, text)
        elif is_secret(each.field) and form.data.get(each.html_name):
            form.add_error(each.name, _("This was not saved. Type it again."))
