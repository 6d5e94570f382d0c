from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import lookups
from django.db.models.functions import Collate

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
else:
    _CharField = models.CharField


class ExactCharField(_CharField):
    """Text that equals only itself. MySQL's default ignores case, accents and trailing spaces."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        parameters = super().db_parameters(connection)
        if connection.vendor != "mysql":
            return parameters
        # Plain utf8mb4_bin would still ignore trailing spaces.
        is_mariadb = getattr(connection, "mysql_is_mariadb", False)
        collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        return {**parameters, "collation": collation}


class _IgnoringCase:
    """On MySQL, Django leaves it to the column's collation to ignore case."""

    def as_mysql(self: Any, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        folded = type(self)(Collate(self.lhs, "utf8mb4_general_ci"), self.rhs)
        return folded.as_sql(compiler, connection)


@ExactCharField.register_lookup
class _IExact(_IgnoringCase, lookups.IExact): ...


@ExactCharField.register_lookup
class _IContains(_IgnoringCase, lookups.IContains): ...


@ExactCharField.register_lookup
class _IStartsWith(_IgnoringCase, lookups.IStartsWith): ...


@ExactCharField.register_lookup
class _IEndsWith(_IgnoringCase, lookups.IEndsWith): ...
