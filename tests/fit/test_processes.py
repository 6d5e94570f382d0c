"""Servers and environments that differ from a plain Python with everything installed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, wait_until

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
    """The app is imported first, and gevent patches the standard library after the fork."""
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


def test_the_ledger_needs_no_redis_py(site):
    site.write(
        "settings.py",
        "INSTALLED_APPS = ['django.contrib.auth', 'django.contrib.contenttypes',",
        "                  'django_distlock.inventory']",
        "CACHES = {'default': {'BACKEND': 'django.core.cache.backends.locmem.LocMemCache'}}",
    )
    site.write(
        "sell.py",
        "import sys",
        "sys.modules.update(redis=None, django_redis=None, celery=None)",
        "import django.core.management",
        "import django_distlock.inventory",
        "django.setup()",
        "django.core.management.call_command('migrate', verbosity=0)",
        "from django_distlock.inventory import ledger",
        "print(ledger.restock('MUG', 3).available)",
        "try: django_distlock.distlock('job').acquire()",
        "except django.core.exceptions.ImproperlyConfigured as error: print(error)",
    )
    available, complaint = site.python("sell.py").splitlines()
    assert available == "3"
    assert complaint.startswith("Locks on Redis need django-redis and redis-py")
