"""For each kind of field, an untouched value is told from a touched one, and is kept exactly."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.contrib.admin import widgets
from django.contrib.postgres.forms import IntegerRangeField, SimpleArrayField
from django.db.backends.postgresql.psycopg_any import NumericRange
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils import translation
from django.utils.datastructures import MultiValueDict

from django_distlock.admin._edits import Edit, ask_again
from django_distlock.admin._shown import Shown
from tests.orm.pages import Page
from tests.orm.site import site
from tests.project.models import Article, Job

pytestmark = pytest.mark.oldest

JOBS = Job.objects.all()
CHOICES = [(1, "one"), (2, "two"), (3, "three")]
MOMENT = datetime(2030, 7, 1, 23, 30, 5, 42, UTC)


def raw_ids(widget, name):
    return widget(Article._meta.get_field(name).remote_field, site)


FIELDS = {
    "date": (lambda: forms.DateField(localize=True), date(2030, 1, 2), date(2030, 2, 1)),
    "date by parts": (
        lambda: forms.DateField(widget=forms.SelectDateWidget(years=[2030])),
        date(2030, 1, 2),
        date(2030, 2, 1),
    ),
    "datetime": (forms.DateTimeField, MOMENT, MOMENT + timedelta(hours=1)),
    "time": (forms.TimeField, time(1, 2, 3, 4), time(2, 2, 3, 4)),
    "duration": (forms.DurationField, timedelta(1, 2, 3), timedelta(2)),
    "decimal": (lambda: forms.DecimalField(localize=True), Decimal("1234.50"), Decimal(0)),
    "float": (forms.FloatField, 0.1, 1e20),
    "integer": (forms.IntegerField, 0, None),
    "uuid": (forms.UUIDField, uuid.UUID(int=1), uuid.UUID(int=2)),
    "maybe": (forms.NullBooleanField, None, False),
    "choice": (lambda: forms.TypedChoiceField(choices=CHOICES, coerce=int), 1, 2),
    "choices": (lambda: forms.TypedMultipleChoiceField(choices=CHOICES, coerce=int), [3, 1], [2]),
    "hidden": (lambda: forms.CharField(widget=forms.HiddenInput), "a", "b"),
    "array": (lambda: SimpleArrayField(forms.IntegerField()), [1, 2], [2, 1]),
    "range": (IntegerRangeField, NumericRange(1, 5), NumericRange(2, 5)),
    "raw id": (
        lambda: forms.ModelChoiceField(
            JOBS, widget=raw_ids(widgets.ForeignKeyRawIdWidget, "author")
        ),
        Job(pk=1),
        Job(pk=2),
    ),
    "raw ids": (
        lambda: forms.ModelMultipleChoiceField(
            JOBS, widget=raw_ids(widgets.ManyToManyRawIdWidget, "readers")
        ),
        [Job(pk=1), Job(pk=2)],
        [Job(pk=2)],
    ),
}


def form_with(make_field, value, data=None):
    article = Article()
    article._state.adding = False
    form_class = forms.modelform_factory(Article, fields=[])
    form = form_class(data and MultiValueDict(data), instance=article, initial={"x": value})
    form.fields["x"] = make_field()
    form.fields["x"].required = False
    form.shown = Shown(RequestFactory().post("/", data))
    Edit(form, form.shown, pk=1)
    return form


def as_posted(form):
    response = HttpResponse(f'<form method="post">{form["x"]}</form>')
    form.shown.write_into(response)
    return Page(None, "", response).fields


@pytest.mark.parametrize("language", ["en", "de"])
@pytest.mark.parametrize("kind", FIELDS)
def test_a_field(db, kind, language):
    Job.objects.bulk_create([Job(pk=1), Job(pk=2)])
    make_field, one, other = FIELDS[kind]
    with translation.override(language):
        for shown, current in [(one, other), (other, one)]:
            untouched = as_posted(form_with(make_field, shown))
            form = form_with(make_field, current, untouched)
            assert (form.errors, form.changed_data) == ({}, [])
            kept = form.cleaned_data["x"]
            assert (list(kept) if kind == "raw ids" else kept) == current

            touched = as_posted(form_with(make_field, current)) | {"_shown": untouched["_shown"]}
            assert form_with(make_field, shown, touched).changed_data == ["x"]


def password():
    return forms.CharField(widget=forms.PasswordInput)


def test_a_conflict_does_not_show_a_password():
    posted = as_posted(form_with(password, "old")) | {"x": ["mine"]}
    assert form_with(password, "theirs", posted).errors == {
        "x": ["Someone else has changed this. Type yours again to replace that."]
    }


def test_a_form_that_comes_back_asks_for_its_password_again():
    form = form_with(password, "old", as_posted(form_with(password, "old")) | {"x": ["mine"]})
    ask_again(form)
    assert form.errors == {"x": ["This was not saved. Type it again."]}


def test_a_field_whose_value_is_made_up_each_time_conflicts_only_once():
    posted = as_posted(form_with(forms.IntegerField, 1)) | {"x": ["9"]}
    conflict = form_with(forms.IntegerField, 2, posted)
    assert conflict.has_error("x", "conflict")
    assert form_with(forms.IntegerField, 3, as_posted(conflict)).is_valid()
