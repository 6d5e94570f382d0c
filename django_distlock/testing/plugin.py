"""Add ``pytest_plugins = ["django_distlock.testing.plugin"]`` to ``conftest.py``."""

from collections.abc import Iterator

import pytest

from django_distlock.testing import FakeLocks, fake_locks


@pytest.fixture
def locks() -> Iterator[FakeLocks]:
    """``fake_locks()`` for one test."""
    with fake_locks() as fake:
        yield fake
