"""Keeps tenants apart. In the scope "acme", the lock "report" has the final name "@acme/report"."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.core.signals import setting_changed
from django.db import connections
from django.dispatch import receiver

from django_distlock._conf import get_config
from django_distlock._leases.actors import running_loop
from django_distlock._lock.names import LONGEST_NAME, row_named
from django_distlock.exceptions import LockError

_LONGEST_SCOPE = 200
LONGEST_FINAL_NAME = LONGEST_NAME + 3 * _LONGEST_SCOPE + 2

_SCOPED = re.compile(r"@[^/]*/")


def final_names(names: list[str], scoped: bool | None = None) -> list[str]:
    """Takes and gives them sorted: one order for all, so that several names cannot deadlock.

    By default the scope applies to all but the names of rows.
    """
    if get_config().scope is None:
        return names
    scope_for = cache(partial(_scope_for, scoped))
    models = [row and row.model for row in map(row_named, names)]
    return sorted(map(_final_name, names, map(scope_for, models)))


def given_name(final_name: str) -> str:
    found = get_config().scope and _SCOPED.match(final_name)
    return final_name[found.end() :] if found else final_name


def current_scope() -> str:
    function = get_config().scope
    scope = function() if function else ""
    if not isinstance(scope, str):
        raise TypeError(f'The SCOPE function must return text, or "" for none, not {scope!r}.')
    if len(scope) > _LONGEST_SCOPE:
        raise ValueError(f"The SCOPE function returned over {_LONGEST_SCOPE} characters.")
    return scope


def current_tenant() -> str:
    """Whose a task or a stored result is. Under django-tenants that needs no ``SCOPE``."""
    scope = current_scope()
    schema = current_schema() if uses_django_tenants() else ""
    # A scope may span schemas, as a region does.
    return f"{scope}/{schema}" if scope and schema and scope != schema else scope or schema


def uses_django_tenants() -> bool:
    # A script may send tasks with no django.setup(), and then it has no tenant either.
    return apps.apps_ready and apps.is_installed("django_tenants")


@cache
def tenant_apps(*, public: bool = False) -> set[str]:
    """The labels of the apps that django-tenants makes for each tenant, or in the public schema."""
    from django_tenants.utils import get_public_schema_name, has_multi_type_tenants

    entries = list(getattr(settings, "SHARED_APPS" if public else "TENANT_APPS", ()))
    if has_multi_type_tenants():
        types, shared = getattr(settings, "TENANT_TYPES", {}), get_public_schema_name()
        entries = [a for name in types if (name == shared) == public for a in types[name]["APPS"]]
    return {
        app.label
        for app in apps.get_app_configs()
        if app.name in entries or f"{type(app).__module__}.{type(app).__name__}" in entries
    }


def current_schema() -> str:
    from django_tenants.utils import get_public_schema_name, get_tenant_database_alias

    schema: str = getattr(connections[get_tenant_database_alias()], "schema_name", "")
    return "" if schema == get_public_schema_name() else schema


def _scope_for(scoped: bool | None, model: Any) -> str:
    """A row has one lock, whoever asks."""
    has_schemas = uses_django_tenants()
    read: Callable[[], str] | None
    if model and has_schemas:
        read = partial(_schema_of, model) if model._meta.app_label in tenant_apps() else None
    else:
        read = current_scope if (not model if scoped is None else scoped) else None
    if read and has_schemas and running_loop():
        raise SynchronousOnlyOperation(
            "django-tenants does not show the tenant to async code, so the lock's scope is "
            "unknown here. Use the async form, or sync_to_async."
        )
    return read().replace("%", "%25").replace("/", "%2F") if read else ""


def _schema_of(model: Any) -> str:
    if not (schema := current_schema()) and model._meta.app_label not in tenant_apps(public=True):
        raise LockError(
            f"{model._meta.label} has rows only in tenants' schemas, and none is active. "
            "Enter schema_context() or tenant_context() before the lock."
        )
    return schema


def _final_name(name: str, scope: str) -> str:
    if scope:
        return f"@{scope}/{name}"
    return f"@/{name}" if name.startswith("@") else name  # It must not pass for a tenant's.


@receiver(setting_changed)
def _forget_tenant_apps(**kwargs: object) -> None:
    tenant_apps.cache_clear()
