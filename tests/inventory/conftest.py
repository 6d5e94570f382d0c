import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.management.color import no_style
from django.db import connection

from django_distlock.inventory import ledger


@pytest.fixture
def new_tables(database):
    """InnoDB locks the gaps beside earlier tests' deleted rows. The ledger never deletes any."""
    if connection.vendor == "mysql":
        models = apps.get_app_config("distlock_inventory").get_models()
        tables = [model._meta.db_table for model in models]
        truncate = connection.ops.sql_flush(no_style(), tables, reset_sequences=True)
        connection.ops.execute_sql_flush(truncate)


@pytest.fixture
def mug(database):
    return ledger.restock("MUG", 10)


@pytest.fixture
def cap(database):
    return ledger.restock("CAP", 5)


@pytest.fixture
def boss(database, client):
    client.force_login(User.objects.create_superuser("boss"))
    return client
