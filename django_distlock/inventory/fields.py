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


def _ignoring_case(lookup: Any) -> Any:
    """On MySQL, Django leaves it to the column's collation to ignore case."""

    def as_mysql(self: Any, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        folded = lookup(Collate(self.lhs, "utf8mb4_general_ci"), self.rhs)
        return folded.as_sql(compiler, connection)

    return as_mysql


@ExactCharField.register_lookup
class _IExact(lookups.IExact):
    as_mysql = _ignoring_case(lookups.IExact)


@ExactCharField.register_lookup
class _IContains(lookups.IContains):
    as_mysql = _ignoring_case(lookups.IContains)


@ExactCharField.register_lookup
class _IStartsWith(lookups.IStartsWith):
    as_mysql = _ignoring_case(lookups.IStartsWith)


@ExactCharField.register_lookup
class _IEndsWith(lookups.IEndsWith):
    as_mysql = _ignoring_case(lookups.IEndsWith)
