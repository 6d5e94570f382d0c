import django
import pytest

from tests.django_tasks.journal import Journal

if django.VERSION < (6, 0):
    collect_ignore = [
        "test_builtin_backends.py",
        "test_db_worker.py",
        "test_definition.py",
        "test_docs.py",
    ]


@pytest.fixture
def journal(redis):
    journal = Journal()
    yield journal
    journal.open_all()
    journal.client.close()
