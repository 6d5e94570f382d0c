"""A page's formsets, whose rows others may have added, moved or removed since it was shown."""

import re
from collections.abc import Iterable
from itertools import count, takewhile
from typing import Any

from django import forms
from django.forms.models import model_to_dict
from django.http import HttpRequest

from django_distlock.admin._edits import Edit, key_of
from django_distlock.admin._shown import INPUT, Shown, digest

# What follows a form's prefix. A model's second inline has the prefix of the first one's third
# form, such as "line_set-2", and that is followed by an index or by the management form.
_IN_FORM = r"-(?!\d|__prefix__-|[A-Z_]+_FORMS$).*"


def with_nested(formsets: Iterable[Any]) -> list[Any]:
    """django-nested-admin and django-unfold both keep nested formsets on their parent's form."""
    found = {}
    for formset in formsets:
        found[formset.prefix] = formset
        for form in formset.forms:
            nested = vars(form).get("nested_formsets", ())
            nested = [getattr(each, "formset", each) for each in nested]
            found.update({each.prefix: each for each in with_nested(nested)})
    return list(found.values())


class Row(Edit):
    """A formset's form for a row that existed when it was shown."""

    def __init__(self, formset: Any, form: Any, shown: Shown) -> None:
        row, pk_name = form.instance, form.instance._meta.pk.name
        self.pk = form.data.get(form.add_prefix(pk_name)) if row._state.adding else row.pk
        if hasattr(formset, "per_page"):  # django-unfold turns a page by replacing these rows.
            shown = shown.beside(formset.forms[0].add_prefix(pk_name))
        super().__init__(form, shown, self.pk)
        # A key that the user has typed over matches no row either.
        is_listed = pk_name in form.fields and form.fields[pk_name].widget.is_hidden
        is_listed = is_listed or bool(shown.get([self.key, pk_name]))
        self.is_gone = row._state.adding and is_listed and shown.is_from_page
        self.is_moved = False  # By the user. django-nested-admin saves a row where the page has it.
        if (link := getattr(formset, "fk", None)) and form.initial.get(link.name) is not None:
            here = digest(self.key, str(getattr(row, link.attname)))
            stored = digest(self.key, str(form.initial[link.name]))
            was = shown.get([self.key, "parent"]) or [stored]
            self.is_moved = was != [here]
            self.is_gone = self.is_gone or (here != stored and was != [stored])
            shown.put([self.key, "parent"], stored)

    def contains(self, nested: Any) -> bool:
        """Whether that form or formset is nested in this row."""
        return bool(re.fullmatch(re.escape(self.form.prefix) + _IN_FORM, nested.prefix))

    @property
    def is_written(self) -> bool:
        is_wanted = self.touched or self.is_deleted or self.is_moved or self.form.has_changed()
        return bool(is_wanted) and not self.form.instance._state.adding


class Members:
    """Which rows an inline has, including those that are not on the page."""

    def __init__(self, formset: Any, shown: Shown) -> None:
        self.formset, self._shown = formset, shown
        self._key = key_of(formset.prefix, formset.instance.pk)
        keys = formset.queryset.prefetch_related(None).values_list("pk", flat=True)
        self._now = digest(self._key, sorted(map(str, keys)))
        before = shown.get(self._key) or ["unknown" if shown.is_from_page else self._now]
        self._have_changed = before != [self._now]
        shown.put(self._key, *before)  # A form that comes back still lacks the new rows.

    def newcomers(self) -> list[Any]:
        listed = [form.instance.pk for form in self.formset.initial_forms]
        return list(self.formset.queryset.exclude(pk__in=listed)) if self._have_changed else []

    def twin(self) -> Any:
        """A newcomer that equals a row which the user is adding, as after a double click."""
        pairs = ((form, row) for row in self.newcomers() for form in added_to(self.formset))
        return next((row for form, row in pairs if _would_add(form, row)), None)

    def mark_as_seen(self) -> None:
        self._shown.put(self._key, self._now)


def added_to(formset: Any) -> list[Any]:
    filled = (form for form in formset.extra_forms if form.has_changed())
    return [form for form in filled if not form.data.get(form.add_prefix("DELETE"))]


def _would_add(form: Any, row: Any) -> bool:
    return not any(
        form.fields[name].has_changed(value, form[name].data)
        for name, value in model_to_dict(row, form.changed_data).items()
        if not isinstance(form.fields[name], forms.FileField)
    )


def recount(data: Any, formset: str, pk_name: str) -> None:
    """django-unfold keeps the first page's counts, which would drop a longer page's last rows."""
    if f"{INPUT}-{formset}-0-{pk_name}" in data:
        names = (f"{formset}-{index}-{pk_name}" for index in count())
        listed = len(list(takewhile(data.get, names)))
        _resize(data, formset, listed - int(data[f"{formset}-INITIAL_FORMS"]))


def _resize(data: Any, formset: str, more: int) -> None:
    for name in (f"{formset}-TOTAL_FORMS", f"{formset}-INITIAL_FORMS"):
        data[name] = str(int(data[name]) + more)


def remove_from_post(request: HttpRequest, prefixes: list[str]) -> None:
    """Rewrite the post as if the page had never had these forms.

    Django would refuse their hidden keys with no visible error, and django-nested-admin would
    create the rows again.
    """
    places = [(formset, int(index)) for formset, index in (p.rsplit("-", 1) for p in prefixes)]
    post: Any = request.POST
    was_mutable, post._mutable = post._mutable, True
    # The innermost and the last come first, so that the others keep their places meanwhile.
    for formset, index in sorted(places, key=lambda at: (len(at[0]), at[1]), reverse=True):
        for data in (post, request.FILES):
            _close_gap(data, formset, index)
        _resize(post, formset, -1)
    post._mutable = was_mutable


def _close_gap(data: Any, formset: str, index: int) -> None:
    pattern, moved = re.compile(rf"((?:initial-)?{re.escape(formset)}-)(\d+)({_IN_FORM})"), {}
    for name in list(data):
        if (match := pattern.fullmatch(name)) and (at := int(match[2])) >= index:
            values = data.pop(name)
            if at > index:
                moved[f"{match[1]}{at - 1}{match[3]}"] = values
    for name, values in moved.items():
        data.setlist(name, values)
