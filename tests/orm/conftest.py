import pytest

from tests.orm import guarded  # noqa: F401


@pytest.fixture(autouse=True)
def _redis(redis):
    pass
