import pytest
from django.db import connection


@pytest.fixture
def database(database):
    """Our private servers' databases have no `test_` in their names."""
    connection.settings_dict["TEST"]["NAME"] = connection.settings_dict["NAME"]
    return database
