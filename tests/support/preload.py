"""Imported once by the fork server, so that its children start with Django set up."""

import importlib
import os
from contextlib import suppress

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.project.settings")
django.setup()

for module in ("pytest", "django.test", "django_redis.client", "psycopg", "MySQLdb"):
    with suppress(ImportError):
        importlib.import_module(module)
