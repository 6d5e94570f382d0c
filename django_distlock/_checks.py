"""System checks. Only ``check_deployment`` connects to the store, and only under --deploy."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from types import FunctionType
from typing import Any

from django.conf import settings
from django.core import checks
from django.urls import URLPattern, URLResolver, get_resolver
from django.utils.module_loading import import_string

from django_distlock._conf import BadSetting, get_config
from django_distlock._lock.scopes import tenant_apps, uses_django_tenants
from django_distlock._patches.wrapping import moved
from django_distlock._stores import open_store
from django_distlock.middleware import LockErrorMiddleware

__all__: list[str] = []

Messages = list[checks.CheckMessage]

_TAG = "distlock"
_OLDEST_CELERY = (5, 4)


@checks.register(_TAG)
def check_settings(**kwargs: Any) -> Messages:
    try:
        open_store(get_config())
    except BadSetting as error:
        return [checks.Error(str(error), hint=error.hint, id=error.check_id)]
    return []


@checks.register(_TAG)
def check_celery(**kwargs: Any) -> Messages:
    """Celery may have been installed without our extra, and so at any version."""
    celery = sys.modules.get("celery")
    if not celery or celery.VERSION >= _OLDEST_CELERY:
        return []
    message = f"Unique tasks need Celery 5.4 or later, and this is {celery.__version__}."
    hint = "Upgrade Celery. If you use only locks, silence this check."
    return [checks.Warning(message, hint=hint, id="distlock.W007")]


@checks.register(_TAG)
def check_patches(**kwargs: Any) -> Messages:
    hint = "Upgrade django-distlock, or go back to an older release of that library."
    message = "{} has moved, so that library can now undermine locks."
    return [checks.Error(message.format(path), hint=hint, id="distlock.E008") for path in moved]


@checks.register(_TAG)
def check_tenants(**kwargs: Any) -> Messages:
    if check_settings():
        return []
    config, has_tenants = get_config(), uses_django_tenants()
    messages: Messages = []
    has_key_function = config.cache and "KEY_FUNCTION" in settings.CACHES[config.cache]
    if not config.scope and (has_tenants or has_key_function):
        sign = "django-tenants is installed" if has_tenants else "The alias has a KEY_FUNCTION"
        message = f"{sign}, but equal lock names are one lock for all tenants."
        hint = 'Set DISTLOCK["SCOPE"] to a function that names the tenant, or silence this check.'
        messages.append(checks.Warning(message, hint=hint, id="distlock.W005"))
    if has_tenants and "django_distlock" in tenant_apps():
        message = "Each tenant has its own fence, so atomic=True does not protect a shared row."
        hint = 'List "django_distlock" in SHARED_APPS only.'
        messages.append(checks.Warning(message, hint=hint, id="distlock.W006"))
    return messages


@checks.register(_TAG, checks.Tags.urls)
def check_middleware(**kwargs: Any) -> Messages:
    if not getattr(settings, "ROOT_URLCONF", None) or any(map(_is_ours, settings.MIDDLEWARE)):
        return []
    patterns = _flatten(get_resolver().url_patterns)
    views = sorted({pattern.lookup_str for pattern in patterns if _raises_busy(pattern.callback)})
    if not views:
        return []
    message = f"A busy lock will give a server error in these views: {', '.join(views)}."
    hint = 'Add "django_distlock.middleware.LockErrorMiddleware" to MIDDLEWARE, or pass on_busy=.'
    return [checks.Warning(message, hint=hint, id="distlock.W001")]


@checks.register(_TAG, checks.Tags.caches, deploy=True)
def check_deployment(**kwargs: Any) -> Messages:
    if check_settings():
        return []
    with closing(open_store(get_config())) as store:
        return store.check_deployment()


def _is_ours(path: str) -> bool:
    with suppress(ImportError):
        middleware = import_string(path)
        return isinstance(middleware, type) and issubclass(middleware, LockErrorMiddleware)
    return False


def _flatten(patterns: Iterable[object]) -> Iterator[URLPattern]:
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from _flatten(pattern.url_patterns)
        elif isinstance(pattern, URLPattern):  # Django's own checks report anything else.
            yield pattern


def _raises_busy(view: Any) -> bool:
    candidates = [view.func if isinstance(view, partial) else view]
    # REST framework's view sets have only cls.
    if view_class := getattr(view, "view_class", None) or getattr(view, "cls", None):
        members = [member for base in view_class.__mro__ for member in vars(base).values()]
        methods = [member for member in members if type(member) is FunctionType]
        candidates += methods
        # Its @api_view keeps the function in a method's closure.
        for cell in (cell for method in methods for cell in method.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                if type(cell.cell_contents) is FunctionType:
                    candidates.append(cell.cell_contents)
    found = (getattr(candidate, "_distlock_options", None) for candidate in candidates)
    return any(options and not options.on_busy for options in found)
