"""A project of its own, because django-unfold replaces parts of the admin for a whole process."""

import os

from tests.project.settings import *  # noqa: F403

THEME = os.environ["THEME"]
ROOT_URLCONF = "tests.editing.site"
MEDIA_ROOT = os.environ["FOLDER"]
INSTALLED_APPS = [
    *(["unfold", "unfold.contrib.forms"] if THEME == "unfold" else ["nested_admin"]),
    *(app for app in INSTALLED_APPS if app.startswith("django.")),  # noqa: F405
    "django_distlock",
    "simple_history",
    "tests.editing.catalogue",
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{MEDIA_ROOT}/db.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA synchronous=OFF"},
    }
}
DISTLOCK = {"URL": os.environ["LOCKS"]}
