"""Where the rows are kept: one module for each kind of database."""

from django.db import connections

from django_distlock._conf import BadSetting
from django_distlock._stores.database.tables.base import Table
from django_distlock._stores.database.tables.mysql import MySQLTable
from django_distlock._stores.database.tables.postgresql import PostgreSQLTable
from django_distlock._stores.database.tables.sqlite import SQLiteTable

_TABLES = {"postgresql": PostgreSQLTable, "mysql": MySQLTable, "sqlite": SQLiteTable}


def table_for(alias: str) -> Table:
    if alias not in connections:
        message = f'DISTLOCK["DATABASE"] is {alias!r}, which is not in DATABASES.'
        raise BadSetting(message, f"Use one of: {', '.join(connections)}.", "distlock.E030")
    backend = connections.create_connection(alias)
    if backend.vendor not in _TABLES:
        message = (
            f"Locks cannot live in {alias!r}, whose ENGINE is {backend.settings_dict['ENGINE']}."
        )
        hint = "Use an alias on PostgreSQL, MySQL, MariaDB or SQLite, or keep locks in Redis."
        raise BadSetting(message, hint, "distlock.E031")
    return _TABLES[backend.vendor](alias)
