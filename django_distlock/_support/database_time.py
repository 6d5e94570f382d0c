from typing import Any

from django.db.models.functions import Now


class DatabaseNow(Now):
    """One clock for all hosts. Django's ``Now`` is local time on MySQL, and jumps in spring."""

    def as_mysql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="UTC_TIMESTAMP(6)", **extra)
