"""Imported once by the fork server, so that its children start with Django set up."""

import importlib
import os
from contextlib import suppress

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.project.settings")
django.setup()

_CELERY = (
    *("celery.app.amqp", "celery.app.control", "celery.app.log", "celery.apps.worker"),
    *("celery.backends.redis", "celery.bin.celery", "celery.concurrency.prefork"),
    *("celery.worker.components", "celery.worker.consumer", "kombu.transport.redis"),
)

for module in ("pytest", "django.test", "django_redis.client", "psycopg", "MySQLdb", *_CELERY):
    with suppress(ImportError):
        importlib.import_module(module)
