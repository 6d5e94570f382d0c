"""One project for every version. `DEPLOYMENT` in the environment says where its servers are."""

import json
import os

from tests.project.settings import MIDDLEWARE, TEMPLATES  # noqa: F401

_servers = json.loads(os.environ.get("DEPLOYMENT", "{}"))

SECRET_KEY = "for tests only"
ROOT_URLCONF = "tests.project.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django_distlock",
    "django_distlock.inventory",
    "demo_shop",
    "tests.released",
]
DATABASES = {"default": _servers.get("database", {"ENGINE": "django.db.backends.sqlite3"})}
CACHES = {
    "default": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": _servers.get("locks", "unix:///nonexistent"),
    }
}
BROKER = _servers.get("broker")
COOKIE_SUFFIX = ""  # For the demo shop.
