from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import TO_FIELD_VAR, BaseModelAdmin
from django.contrib.admin.utils import unquote
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.http import HttpRequest, HttpResponseRedirect
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from django_distlock._core.api import distlock
from django_distlock._core.names import MOST_NAMES, name_of
from django_distlock._core.options import LONGEST_NOTE
from django_distlock._core.rows import keys_by_name, primary_of
from django_distlock.admin._edits import Edit, edit_of
from django_distlock.exceptions import LockBusy, LockError, LockUnavailable
from django_distlock.signals import logger

if TYPE_CHECKING:
    Base = admin.ModelAdmin[Any]
else:
    Base = object


@dataclass
class _Saving:
    """A request that saves forms."""

    using: str
    refusal: LockError | None = None  # Why it has no locks. Its forms then must not validate.
    edits: list[Edit] = field(default_factory=list)


class LockedAdminMixin(Base):
    """Saves and deletes under the rows' locks, and lets no edit silently erase another.

        class AccountAdmin(LockedAdminMixin, admin.ModelAdmin): ...

    Fields that the user did not touch keep their current values. If someone else has changed a
    field that the user changed too, the form comes back with both values, and nothing is saved.
    This covers the change form, its inlines and ``list_editable``.

    Attributes:
        lock_options: Options for ``distlock``, such as ``{"wait": 2, "scoped": False}``.
    """

    lock_options: dict[str, Any] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if BaseModelAdmin in cls.__mro__[: cls.__mro__.index(LockedAdminMixin)]:
            raise TypeError(
                f"LockedAdminMixin must come before ModelAdmin in {cls.__name__}'s bases."
            )

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        view = partial(super().changeform_view, request, object_id, *args, **kwargs)
        if request.method != "POST" or object_id is None or "_saveasnew" in request.POST:
            return view()
        self._start_saving(request)
        row = self._row_at(request, object_id)
        if row is None or not self.has_change_permission(request, row):
            return view()
        formsets, _inlines = self._create_formsets(request, row, change=True)
        return self._save(request, [row, *_rows_written_by(formsets)], view)

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        view = partial(super().changelist_view, request, *args, **kwargs)
        is_saving = self.list_editable and "_save" in request.POST
        if not (is_saving and self.has_change_permission(request)):
            return view()
        self._start_saving(request)
        formset_class = self.get_changelist_formset(request)
        listed = self._get_list_editable_queryset(request, formset_class.get_default_prefix())
        formset = formset_class(request.POST, request.FILES, queryset=listed)
        response = self._save(request, _rows_written_by([formset]), view)
        if changelist := (getattr(response, "context_data", None) or {}).get("cl"):
            _show_submitted_rows(changelist)
        return response

    def delete_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        view = partial(super().delete_view, request, object_id, *args, **kwargs)
        if request.method != "POST":
            return view()
        self._start_saving(request)
        row = self._row_at(request, object_id)
        if row is None or not self.has_delete_permission(request, row):
            return view()
        return self._delete(request, [name_of(row)], view)

    def response_action(
        self, request: HttpRequest, queryset: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Locks before the action logs its deletions, so that a refusal leaves no false entry."""
        view = partial(super().response_action, request, queryset, *args, **kwargs)
        is_confirmed = request.POST.get("action") == "delete_selected" and request.POST.get("post")
        if not (is_confirmed and self.has_delete_permission(request)):
            return view()
        self._start_saving(request)
        chosen = queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
        return self._delete(request, keys_by_name(chosen), view)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        using = primary_of(queryset)
        keys = keys_by_name(queryset.using(using))
        with self._locked(request, keys, using):
            super().delete_queryset(request, queryset.filter(pk__in=list(keys.values())))

    def get_queryset(self, request: HttpRequest) -> Any:
        return _from_primary(request, super().get_queryset(request))

    def get_formset_kwargs(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        arguments = super().get_formset_kwargs(request, *args, **kwargs)
        return arguments | {"queryset": _from_primary(request, arguments["queryset"])}

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form_class: Any = super().get_form(request, *args, **kwargs)
        if not (saving := _saving_of(request)):
            return form_class

        def full_clean(form: Any) -> None:
            saving.edits.append(edit_of(form))
            form_class.full_clean(form)
            if saving.refusal:
                form.add_error(None, _explain(saving.refusal))

        # Not through the metaclass, which would make the fields anew and lose changes to them.
        members = {"full_clean": full_clean, "__module__": form_class.__module__}
        return type.__new__(type(form_class), form_class.__name__, (form_class,), members)

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not (form := context["adminform"].form).instance._state.adding:
            edit_of(form)
        return super().render_change_form(request, context, *args, **kwargs)

    def get_changelist_formset(self, request: HttpRequest, **kwargs: Any) -> Any:
        formset_class: Any = super().get_changelist_formset(request, **kwargs)

        class Tracked(formset_class):  # type: ignore[misc]
            @cached_property
            def forms(self) -> list[Any]:
                forms: list[Any] = super().forms
                _track(request, self, forms[: self.initial_form_count()], explains_refusal=True)
                return forms

        return Tracked

    def save_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if (saving := _saving_of(request)) and saving.refusal:  # An override gave another form.
            raise saving.refusal
        return super().save_form(request, *args, **kwargs)

    def _create_formsets(self, request: HttpRequest, obj: Any, change: bool) -> Any:
        """Private in Django, but the only place that sees every inline's formset."""
        formsets, inlines = super()._create_formsets(request, obj, change)  # type: ignore[misc]
        for formset in formsets if change else ():
            _track(request, formset, formset.initial_forms)
        return formsets, inlines

    @contextmanager
    def _locked(self, request: HttpRequest, names: Iterable[str], using: str) -> Iterator[None]:
        ordered, note = sorted(set(names)), f"in the admin, by {request.user}"[:LONGEST_NOTE]
        options: Any = {"note": note, **self.lock_options, "atomic": True, "using": using}
        with ExitStack() as stack:
            for start in range(0, len(ordered), MOST_NAMES):
                stack.enter_context(distlock(ordered[start : start + MOST_NAMES], **options))
            yield

    def _start_saving(self, request: HttpRequest) -> None:
        vars(request)["_distlock_saving"] = _Saving(primary_of(self.get_queryset(request)))

    def _row_at(self, request: HttpRequest, object_id: str) -> Model | None:
        to_field = request.POST.get(TO_FIELD_VAR, request.GET.get(TO_FIELD_VAR))
        if to_field and not self.to_field_allowed(request, to_field):
            return None
        row: Model | None = self.get_object(request, unquote(object_id), to_field)
        return row

    def _save(self, request: HttpRequest, rows: list[Model], view: Callable[[], Any]) -> Any:
        """The view reads the rows again, under their locks."""
        saving = vars(request)["_distlock_saving"]
        saving.edits.clear()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._locked(request, map(name_of, rows), saving.using))
            except (LockBusy, LockUnavailable) as error:
                saving.refusal = _logged(error)
            response = view()
        if any(edit.conflicts or edit.row_error() for edit in saving.edits):
            text = _("Nothing was saved, because someone else made changes while you were editing.")
            self.message_user(request, text, messages.WARNING)
        return response

    def _delete(self, request: HttpRequest, names: Iterable[str], view: Callable[[], Any]) -> Any:
        with ExitStack() as stack:
            try:
                stack.enter_context(
                    self._locked(request, names, vars(request)["_distlock_saving"].using)
                )
            except (LockBusy, LockUnavailable) as error:
                self.message_user(request, _explain(_logged(error)), messages.ERROR)
                return HttpResponseRedirect(request.get_full_path())
            return view()


def _saving_of(request: HttpRequest) -> _Saving | None:
    return getattr(request, "_distlock_saving", None)


def _from_primary(request: HttpRequest, queryset: Any) -> Any:
    return queryset.using(primary_of(queryset)) if _saving_of(request) else queryset


def _track(
    request: HttpRequest, formset: Any, forms: list[Any], explains_refusal: bool = False
) -> None:
    edits, clean = [edit_of(form) for form in forms], formset.clean
    if not (saving := _saving_of(request)):
        return
    saving.edits += edits

    def clean_rows() -> None:
        errors = [error for edit in edits if (error := edit.row_error())]
        if explains_refusal and saving.refusal:
            errors.append(_explain(saving.refusal))
        if errors:
            raise ValidationError(errors)
        clean()

    formset.clean = clean_rows


def _rows_written_by(formsets: Iterable[Any]) -> list[Model]:
    """Only these are locked, so that long work on another row does not hold the page up."""
    forms = (form for formset in formsets for form in formset.initial_forms)
    return [form.instance for form in forms if edit_of(form).writes_row]


def _show_submitted_rows(changelist: Any) -> None:
    """Django pairs rows and forms by position, and others may have added, moved or removed rows."""
    if (formset := changelist.formset) and formset.is_bound:
        formset.forms = [form for form in formset.forms if not form.instance._state.adding]
        changelist.result_list = [form.instance for form in formset.forms]


def _logged(error: LockError) -> LockError:
    if isinstance(error, LockUnavailable):
        logger.error("Locks are unavailable.", exc_info=error)
    return error


def _explain(refusal: LockError) -> str:
    if isinstance(refusal, LockBusy):
        return _("Someone else is working on this, so nothing was changed. Try again in a moment.")
    return _("Locks are unavailable, so nothing was changed. Try again in a moment.")
