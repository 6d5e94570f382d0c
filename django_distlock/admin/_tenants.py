"""All tenants' calls wait in one table, and a row does not say whose it is."""

from django_distlock._conf import get_config
from django_distlock._lock.scopes import current_schema, uses_django_tenants


def has_tenants() -> bool:
    return uses_django_tenants() or get_config().scope is not None


def is_a_tenants_site() -> bool:
    """Each schema has its own users, so a superuser here may be a customer."""
    return uses_django_tenants() and bool(current_schema())
