from types import SimpleNamespace

import httpx
import pytest

from tests.orm.pages import Page
from tests.support.remote import Remote
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="session", params=["django", "unfold"])
def project(request, shared_redis, tmp_path_factory):
    with Remote(
        "tests.editing.program",
        DJANGO_SETTINGS_MODULE="tests.editing.settings",
        THEME=request.param,
        FOLDER=str(tmp_path_factory.mktemp(request.param)),
        LOCKS=shared_redis.url,
    ) as remote:
        url, session = remote.serve()
        yield SimpleNamespace(remote=remote, url=url, session=session)


@pytest.fixture
def ann(project):
    """Someone who reads and writes the database directly."""
    project.remote.reset()
    return project.remote


@pytest.fixture
def visit(project, ann):
    """Bob opens a page over HTTP."""
    options = {"cookies": {"sessionid": project.session}, "timeout": PATIENCE, "trust_env": False}
    with httpx.Client(base_url=project.url, **options) as client:
        bob = SimpleNamespace(get=client.get, post=lambda url, data: client.post(url, data=data))
        yield lambda url: Page(bob, url)
