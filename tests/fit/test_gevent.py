"""A real gunicorn, whose gevent workers patch a process that has imported the app already."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.slow

VIEWS = """
import time
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from django_distlock import distlock

total = 0

def add(request):
    global total
    with distlock("total", wait=5):
        seen = total
        time.sleep(0.01)
        total = seen + 1
    return HttpResponse(str(seen))

urlpatterns = [path("", add)]
application = get_wsgi_application()
"""


@pytest.mark.parametrize("at_import", ["", "add(None); total = 0"], ids=["unused", "used"])
def test_gunicorn_with_gevent_and_preload(site, at_import):
    site.write("views.py", VIEWS, at_import)
    site.write("settings.py", "ROOT_URLCONF = 'views'")
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "--preload", "-b", address]

    def add(client):
        with suppress(httpx.ConnectError):
            return client.get(f"http://{address}/").raise_for_status().text

    there = {"cwd": site.folder, "env": site.environment}
    with subprocess.Popen([*command, "--graceful-timeout=1", "views"], **there) as server:
        try:
            with httpx.Client(timeout=PATIENCE) as client, ThreadPoolExecutor(10) as threads:
                assert wait_until(lambda: add(client)) == "0"
                assert sorted(map(int, threads.map(add, [client] * 30))) == list(range(1, 31))
        finally:
            server.terminate()
