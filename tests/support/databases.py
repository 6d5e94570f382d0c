"""Point a database alias at a private server, in this process."""

import copy
from contextlib import contextmanager

from django.apps import apps
from django.core.management import call_command
from django.db import connection, connections


@contextmanager
def use_database(settings, alias="default"):
    original_settings, original = connections.settings[alias], connections[alias]
    complete = connections.configure_settings({"default": copy.deepcopy(settings)})["default"]
    connections.settings[alias] = complete
    connections[alias] = replacement = connections.create_connection(alias)
    try:
        yield replacement
    finally:
        replacement.close()
        connections.settings[alias], connections[alias] = original_settings, original


def create_tables():
    # Tables without migrations may refer to migrated ones, so those come first.
    call_command("migrate", verbosity=0)
    call_command("migrate", run_syncdb=True, verbosity=0)


def empty_tables():
    """Delete all rows but permissions and content types. Far quicker than `flush`."""
    kept = {"auth_permission", "django_content_type"}
    models = apps.get_models(include_auto_created=True)
    tables = {model._meta.db_table for model in models if model._meta.managed} - kept
    statements = [f"DELETE FROM {connection.ops.quote_name(table)}" for table in sorted(tables)]
    with connection.constraint_checks_disabled():
        connection.ops.execute_sql_flush(statements)
