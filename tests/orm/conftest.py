import pytest

from tests.orm import guarded  # noqa: F401


@pytest.fixture(autouse=True)
def _redis(redis):
    pass


@pytest.fixture
def locked_site(settings, tmp_path):
    settings.ROOT_URLCONF = "tests.orm.site"
    settings.MEDIA_ROOT = tmp_path
