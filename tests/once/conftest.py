import pytest


@pytest.fixture(autouse=True)
def _redis(redis):
    pass


@pytest.fixture
def locks_are_down(settings):
    def take_down():
        settings.DISTLOCK = {"URL": "unix:///nonexistent"}

    return take_down


@pytest.fixture
def urls(settings):
    settings.ROOT_URLCONF = "tests.once.views"
