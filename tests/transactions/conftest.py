import pytest

from django_distlock.models import Fence
from tests.project.models import Account
from tests.support.clock import stepped_clock
from tests.support.databases import use_database
from tests.support.servers import SQLiteFile


@pytest.fixture(autouse=True)
def _redis(redis):
    pass


@pytest.fixture
def account(database):
    return Account.objects.create()


@pytest.fixture
def other_database(database, start):
    """A second database, as the alias `other`, with a table of accounts."""
    with use_database(start(SQLiteFile()).settings, "other") as connection:
        with connection.schema_editor() as editor:
            editor.create_model(Account)
            editor.create_model(Fence)
        yield connection


@pytest.fixture
def clock():
    with stepped_clock() as clock:
        yield clock
