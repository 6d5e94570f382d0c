import pytest

from django_distlock.inventory import ledger


@pytest.fixture
def mug(database):
    return ledger.restock("MUG", 10)


@pytest.fixture
def cap(database):
    return ledger.restock("CAP", 5)
