from contextlib import closing

import pytest

from django_distlock._stores import open_store
from django_distlock.conf import parse


@pytest.fixture(params=["redis"])
def store(request):
    """Each store in turn, empty."""
    request.getfixturevalue("redis")
    with closing(open_store(parse({}))) as store:
        yield store
