import subprocess
import sys

import pytest

from tests.support.released import ROOT

pytestmark = pytest.mark.slow

PROGRAM = """
import sys

sys.modules["sqlite3"] = sys.modules["_sqlite3"] = None  # Importing either now fails.

import django
from django.conf import settings
from tests.project.settings import INSTALLED_APPS

settings.configure(
    INSTALLED_APPS=INSTALLED_APPS,
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},
)
django.setup()

from django.contrib import admin

print(*(url.pattern for url in admin.site.get_urls()))
"""


def test_django_starts_with_the_admin_on_a_python_without_sqlite():
    urls = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, text=True)
    assert "django_distlock/heldlock/" in urls
