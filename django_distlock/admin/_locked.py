from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import TO_FIELD_VAR, BaseModelAdmin
from django.contrib.admin.utils import unquote
from django.db import connections, router
from django.db.models import Model
from django.http import HttpRequest, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_distlock import distlock
from django_distlock._lock.names import MOST_NAMES, name_of
from django_distlock._lock.options import LONGEST_NOTE
from django_distlock._lock.rows import keys_by_name, primary_of
from django_distlock._patches.django import read_from_primaries
from django_distlock._support.fresh_reads import FreshReads
from django_distlock.admin._editing import Editing, rows_of
from django_distlock.admin._formsets import recount
from django_distlock.admin._shown import Shown
from django_distlock.exceptions import LockBusy, LockError, LockLost, LockUnavailable
from django_distlock.orm import require_lock
from django_distlock.signals import logger

if TYPE_CHECKING:
    Base = admin.ModelAdmin[Any]
else:
    Base = object

View = Callable[[], Any]

# Attributes of a request.
_EDITING = "_distlock_editing"
_HELD = "_distlock_held"  # The names that it has locked.


def _writes(method: Callable[..., Any], only_with: str = "") -> Callable[..., Any]:
    """Marks a view that writes when it is posted to, or only if the post has that input."""

    @wraps(method)
    def view(self: Any, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        call = partial(method, self, request, *args, **kwargs)
        if request.method != "POST" or (only_with and only_with not in request.POST):
            return call()
        vars(request).setdefault(_HELD, set())
        queued = getattr(messages.get_messages(request), "_queued_messages", [])
        earlier = len(queued)
        try:
            return _afresh(call)
        except LockLost:
            del queued[earlier:]  # The admin announces its success before the commit.
            raise

    return view


class LockedAdminMixin(Base):
    """Saves and deletes under the rows' locks, and lets no edit silently erase another.

        class AccountAdmin(LockedAdminMixin, admin.ModelAdmin): ...

    Fields that the user did not touch keep their current values. If someone else has changed a
    field that the user changed too, the form comes back with both values, and nothing is saved.
    This covers the change form, its inlines and ``list_editable``.

    Attributes:
        lock_options: Options for ``distlock``, such as ``{"wait": 2}``.
    """

    lock_options: dict[str, Any] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if BaseModelAdmin in cls.__mro__[: cls.__mro__.index(LockedAdminMixin)]:
            raise TypeError(
                f"LockedAdminMixin must come before ModelAdmin in {cls.__name__}'s bases."
            )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # On the instance, these come before every override, even one that never calls super().
        vars(self).update(
            get_form=partial(self._tracked, "get_form"),
            get_changelist_formset=partial(self._tracked, "get_changelist_formset"),
            _create_formsets=self._tracked_inlines,
        )

    @_writes
    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        view = partial(super().changeform_view, request, object_id, *args, **kwargs)
        if object_id is None or "_saveasnew" in request.POST:
            return view()
        rows = []
        row = self._row_to_write(request, object_id)
        if row is not None and self.has_change_permission(request, row):
            formsets, _inlines = self._tracked_inlines(request, row, change=True)
            rows = [row, *_written_by(request, formsets)]
        return self._edit(request, rows, view)

    @partial(_writes, only_with="_save")
    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        view = partial(super().changelist_view, request, *args, **kwargs)
        rows = []
        if "_save" in request.POST and self.has_change_permission(request):
            formset_class = self.get_changelist_formset(request)
            listed = self._get_list_editable_queryset(request, formset_class.get_default_prefix())
            formset = formset_class(request.POST, request.FILES, queryset=listed)
            rows = _written_by(request, [formset])

        def view_with_submitted_rows() -> Any:
            response = view()
            changelist = (getattr(response, "context_data", None) or {}).get("cl")
            if changelist and changelist.formset is not None and changelist.formset.is_bound:
                vars(request)[_EDITING].prepare_to_come_back()
                changelist.result_list = changelist.formset.get_queryset()
            return response

        return self._edit(request, rows, view_with_submitted_rows, is_list=True)

    @_writes
    def history_form_view(
        self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any
    ) -> Any:
        """django-simple-history's page for reverting a row."""
        base: Any = super()
        row = self._row_to_write(request, object_id)
        may_revert = row and base.has_view_history_or_change_history_permission(request, row)

        def view() -> Any:
            if (current := self.get_object(request, object_id)) is not None:
                vars(request)[_EDITING].track_whole(current)
            with require_lock.suspended():  # An old version is what the user asked to save.
                return base.history_form_view(request, object_id, *args, **kwargs)

        return self._edit(request, [row] if row and may_revert else [], view)

    @_writes
    def delete_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        view = partial(super().delete_view, request, object_id, *args, **kwargs)
        row = self._row_to_write(request, object_id)
        if row is None or not self.has_delete_permission(request, row):
            return view()
        return self._delete(request, [name_of(row)], view)

    @partial(_writes, only_with="post")
    def response_action(
        self, request: HttpRequest, queryset: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Locks before the action logs its deletions, so that a refusal leaves no false entry."""
        view = partial(super().response_action, request, queryset, *args, **kwargs)
        is_confirmed = request.POST.get("action") == "delete_selected" and request.POST.get("post")
        if not (is_confirmed and self.has_delete_permission(request)):
            return view()
        chosen = queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
        return self._delete(request, keys_by_name(chosen), view)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Other libraries' views write through this and ``delete_model``, and have no lock yet."""
        using = router.db_for_write(type(obj), instance=obj)
        with self._locked(request, [name_of(obj)] if change else [], using):
            super().save_model(request, obj, form, change)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        with self._locked(request, [name_of(obj)], router.db_for_write(type(obj), instance=obj)):
            super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        using = primary_of(queryset)
        keys = keys_by_name(queryset.using(using))
        with self._locked(request, keys, using):
            super().delete_queryset(request, queryset.filter(pk__in=list(keys.values())))

    def get_formset_kwargs(self, request: HttpRequest, obj: Any, inline: Any, prefix: str) -> Any:
        arguments = super().get_formset_kwargs(request, obj, inline, prefix)
        # django-unfold would look for the posted rows on a page that may no longer have them.
        if "data" in arguments and arguments.pop("per_page", None):
            recount(arguments["data"], prefix, inline.model._meta.pk.name)
        return arguments

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if editing := self._editing(request):
            editing.prepare_to_come_back()
        return super().render_change_form(request, context, *args, **kwargs)

    def _editing(self, request: HttpRequest, is_list: bool = False) -> Editing | None:
        editing: Editing | None = getattr(request, _EDITING, None)
        is_ours = editing and editing.model_admin is self and editing.is_list == is_list
        return editing if is_ours else None

    def _tracked(self, name: str, /, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        make = getattr(type(self), name)(self, request, *args, **kwargs)
        editing = self._editing(request, is_list=name != "get_form")
        return _Tracking(make, editing.track) if editing else make

    def _tracked_inlines(self, request: HttpRequest, obj: Any, change: bool) -> Any:
        """``_create_formsets`` is private in Django, but nothing else sees every formset."""
        inlines: list[Any] = []

        def make() -> Any:
            create = type(self)._create_formsets  # type: ignore[attr-defined]
            formsets, inlines[:] = create(self, request, obj, change)
            return formsets

        editing = self._editing(request)
        return editing.track_formsets(make) if editing and change else make(), inlines

    def _row_to_write(self, request: HttpRequest, object_id: str) -> Any:
        to_field = request.POST.get(TO_FIELD_VAR, request.GET.get(TO_FIELD_VAR))
        if request.method != "POST" or (to_field and not self.to_field_allowed(request, to_field)):
            return None
        return self.get_object(request, unquote(object_id), to_field)

    @contextmanager
    def _locked(
        self, request: HttpRequest, names: Iterable[str], using: str | None = None
    ) -> Iterator[None]:
        held: set[str] = getattr(request, _HELD, set())
        ordered = sorted(set(names) - held)
        with ExitStack() as stack:
            for start in range(0, len(ordered), MOST_NAMES):
                options: Any = {
                    "note": f"in the admin, by {getattr(request, 'user', None)}"[:LONGEST_NOTE],
                    **self.lock_options,
                    "atomic": True,
                    "using": using or primary_of(self.get_queryset(request)),
                }
                stack.enter_context(distlock(ordered[start : start + MOST_NAMES], **options))
            held.update(ordered)
            stack.callback(held.difference_update, ordered)
            yield

    def _edit(
        self, request: HttpRequest, rows: list[Model], view: View, is_list: bool = False
    ) -> Any:
        """The view reads the rows again, under their locks."""
        editing = vars(request)[_EDITING] = Editing(self, request, is_list)
        with ExitStack() as stack:
            stack.callback(vars(request).pop, _EDITING, None)
            try:
                stack.enter_context(self._locked(request, map(name_of, rows)))
            except (LockBusy, LockUnavailable) as error:
                editing.refusal = _explain(error)
            response = view()
        editing.shown.write_into(response)
        return response

    def _delete(self, request: HttpRequest, names: Iterable[str], view: View) -> Any:
        with ExitStack() as stack:
            try:
                stack.enter_context(self._locked(request, names))
            except (LockBusy, LockUnavailable) as error:
                self.message_user(request, _explain(error), messages.ERROR)
                return HttpResponseRedirect(request.get_full_path())
            return view()


class _Tracking:
    """Stands for a form or formset class. A subclass would not do, as it may be any callable."""

    def __init__(self, make: Any, track: Callable[[Any], Any]) -> None:
        self._make, self._track = make, track

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._track(partial(self._make, *args, **kwargs))


def _afresh(view: View) -> Any:
    """Its page too: a value that is missing from a stale list of choices would be erased."""
    read_from_primaries()
    with FreshReads(list(connections)):
        response = view()
    if not getattr(response, "is_rendered", True):
        response.render = partial(_afresh, response.render)
    return response


def _written_by(request: HttpRequest, formsets: list[Any]) -> list[Model]:
    """Only these are locked, so that long work on another row does not hold the page up."""
    return [row.form.instance for row in rows_of(formsets, Shown(request)) if row.is_written]


def _explain(refusal: LockError) -> str:
    if isinstance(refusal, LockBusy):
        return _("Someone else is working on this, so nothing was changed. Try again in a moment.")
    logger.error("Locks are unavailable.", exc_info=refusal)
    return _("Locks are unavailable, so nothing was changed. Try again in a moment.")
