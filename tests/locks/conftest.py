import pytest

from tests.support.clock import stepped_clock
from tests.support.proxy import Proxy


@pytest.fixture(autouse=True)
def _redis(redis):
    pass


@pytest.fixture
def proxy(redis, settings, start):
    """Sends this process's locks, and those of later children, through a faulty link."""
    proxy = start(Proxy(redis.port))
    settings.CACHES = redis.caches(proxy.url)
    return proxy


@pytest.fixture
def clock():
    with stepped_clock() as clock:
        yield clock
