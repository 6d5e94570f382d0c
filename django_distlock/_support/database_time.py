from typing import Any

from django.db.models import FloatField, Func
from django.db.models.functions import Now


class DatabaseNow(Now):
    """One clock for all hosts. Django's ``Now`` is local time on MySQL, and jumps in spring."""

    def as_mysql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="UTC_TIMESTAMP(6)", **extra)


class EpochNow(Func):
    """The same clock, in seconds since the epoch."""

    output_field = FloatField()
    SQL = {
        "postgresql": "CAST(EXTRACT(EPOCH FROM STATEMENT_TIMESTAMP()) AS DOUBLE PRECISION)",
        "mysql": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
        "sqlite": "((JULIANDAY('now') - 2440587.5) * 86400)",
    }

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **extra: Any) -> Any:
        return self.SQL[connection.vendor], ()
