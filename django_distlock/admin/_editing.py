"""One request's forms, and what stands in the way of saving them."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.http import HttpRequest
from django.utils.text import capfirst, get_text_list
from django.utils.translation import gettext as _

from django_distlock.admin._edits import Edit, ask_again, is_secret
from django_distlock.admin._formsets import Members, Row, added_to, remove_from_post, with_nested
from django_distlock.admin._shown import Shown, digest
from django_distlock.admin._values import stored_values


class Editing:
    def __init__(self, model_admin: Any, request: HttpRequest, is_list: bool) -> None:
        self.model_admin, self.is_list = model_admin, is_list
        self.shown = Shown(request)
        self.refusal: str | None = None  # Why it has no locks. Its forms then must not validate.
        self._request = request
        self._notices: list[str] = []  # Conflicts that belong to no field.
        self._edits: list[Edit] = []
        self._formsets: list[Any] = []
        self.track = self._track_list if is_list else self._track_form

    def _track_form(self, make: Callable[[], Any]) -> Any:
        form = make()
        if form.instance._state.adding:
            return form
        self._edits.append(Edit(form, self.shown, form.instance.pk))
        full_clean = form.full_clean

        def clean_or_object() -> None:
            full_clean()
            if form.is_bound:
                for objection in self._objections():
                    form.add_error(None, objection)
                if form.errors:
                    ask_again(form)

        form.full_clean = clean_or_object
        return form

    def _track_list(self, make: Callable[[], Any]) -> Any:
        (formset,) = self.track_formsets(lambda: [make()])
        clean = formset.clean

        def clean_or_object() -> None:
            if objections := self._objections():
                raise ValidationError(objections)
            clean()

        formset.clean = clean_or_object
        return formset

    def track_formsets(self, make: Callable[[], list[Any]]) -> list[Any]:
        """They are made again if the post has rows that are gone."""
        rows = rows_of(made := make(), self.shown)
        if gone := [row for row in rows if row.is_gone]:
            for row in gone:
                self._notice_gone(row, with_nested(made))
            remove_from_post(self._request, [row.form.prefix for row in gone])
            rows = rows_of(made := make(), self.shown)
        self._edits += rows
        self._formsets = with_nested(made)
        inlines = [
            Members(formset, self.shown)
            for formset in self._formsets
            if hasattr(formset, "instance") and formset.queryset is not None
        ]
        for row in rows:
            if row.is_deleted:
                self._notice_deletion(row, rows, inlines)
        for inline in inlines:
            self._notice_twin(inline)
        return made

    def track_whole(self, row: Model) -> None:
        """For a page that replaces all of a row, and does not show it."""
        now = digest(str(row.pk), stored_values(row))
        self.shown.put("row", now)
        if self.shown.is_from_page and self.shown.get("row") != [now]:
            text = _(
                "Someone else has changed “%(row)s” since you opened this page. "
                "Save again to replace their changes."
            )
            self._notices.append(text % {"row": row})

    def prepare_to_come_back(self) -> None:
        forms = [edit.form for edit in self._edits if edit.form.is_bound]
        for formset in self._formsets:
            if formset.is_bound:
                # Django pairs forms with rows by position, and others may have added or moved rows.
                formset.get_queryset = [form.instance for form in formset.initial_forms].copy
                forms += formset.extra_forms
        for form in forms:
            ask_again(form)

    def _objections(self) -> list[str]:
        """Also sends a message, since a template may not show a form's errors."""
        notices = list(self._notices)
        for edit in self._edits:
            if edit.frozen:
                fields = (edit.form.instance._meta.get_field(name) for name in edit.frozen)
                text = _("%(fields)s can no longer be changed. Save again to store the rest.")
                notices.append(text % {"fields": _listed(field.verbose_name for field in fields)})
        labels = [label for edit in self._edits for label in _labels(edit, edit.conflicts)]
        if notices or labels:
            text = _("Nothing was saved, because someone else made changes while you were editing.")
            if labels:
                text += " " + _("Check %(fields)s.") % {"fields": _listed(labels)}
            self.model_admin.message_user(self._request, text, messages.WARNING)
        elif self.refusal:
            self.model_admin.message_user(self._request, _("Nothing was saved."), messages.WARNING)
        return [*notices, self.refusal] if self.refusal else notices

    def _notice_gone(self, row: Row, formsets: list[Any]) -> None:
        form, options = row.form, row.form.instance._meta
        labels = _labels(row, row.touched) + [
            formset.model._meta.verbose_name_plural
            for formset in formsets
            if row.contains(formset) and added_to(formset)
        ]
        if row.is_deleted or row.is_moved:
            if row.is_moved or options.base_manager.filter(pk=row.pk).exists():
                text = _("Someone else has moved a %(kind)s that you were moving or deleting.")
                self._notices.append(text % {"kind": options.verbose_name})
        elif labels:
            text = _(
                "Someone else has removed the %(kind)s whose %(fields)s you changed. "
                "Save again to go on without it."
            ) % {"kind": options.verbose_name, "fields": _listed(labels)}
            typed = [form[name].data for name in row.touched if not is_secret(form.fields[name])]
            if typed := [f"“{value}”" for value in typed if value and isinstance(value, str)]:
                text += " " + _("You had entered %(values)s.") % {"values": ", ".join(typed)}
            self._notices.append(text)

    def _notice_deletion(self, row: Row, rows: list[Row], inlines: list[Members]) -> None:
        family = [each for each in rows if each is row or row.contains(each.form)]
        labels = [label for each in family for label in _labels(each, each.overtaken)]
        for inline in inlines:
            if row.contains(inline.formset) and inline.newcomers():
                inline.mark_as_seen()
                labels.append(inline.formset.model._meta.verbose_name_plural)
        if labels:
            text = _(
                "Someone else has changed the %(fields)s of “%(row)s”, which you are deleting. "
                "Save again to delete it all the same."
            )
            self._notices.append(text % {"row": row.form.instance, "fields": _listed(labels)})

    def _notice_twin(self, inline: Members) -> None:
        if (twin := inline.twin()) is not None:
            inline.mark_as_seen()
            text = _(
                "“%(row)s” was just added, and equals a row that you are adding. If you clicked "
                "twice, your first click has saved everything. Save again to add a second one."
            )
            self._notices.append(text % {"row": twin})


def rows_of(formsets: list[Any], shown: Shown) -> list[Row]:
    return [Row(each, form, shown) for each in with_nested(formsets) for form in each.initial_forms]


def _labels(edit: Edit, names: list[str]) -> list[Any]:
    """The admin takes fields out of a list's forms if the user may not change the row."""
    return [edit.form[name].label for name in names if name in edit.form.fields]


def _listed(labels: Iterable[Any]) -> str:
    quoted = dict.fromkeys(f"“{capfirst(label)}”" for label in labels)
    return str(get_text_list(list(quoted), _("and")))
