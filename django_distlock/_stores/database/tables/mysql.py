from contextlib import suppress

from django_distlock._stores.database.tables.server import ServerTable

_DUPLICATE_KEY, _DEADLOCK, _CHANGED_SINCE_READ = 1062, 1213, 1020


class MySQLTable(ServerTable):
    clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    insert_if_absent = "INSERT IGNORE"
    lost_race = (_DUPLICATE_KEY, _DEADLOCK, _CHANGED_SINCE_READ)
    no_table = 1146

    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        with suppress(ImportError):  # mysqlclient would import these in the thread that connects.
            from MySQLdb import connections, cursors  # noqa: F401

    def code_of(self, error: Exception) -> object:
        return error.args[0] if error.args else None
