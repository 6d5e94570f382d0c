"""Settings for the demo shop. It is for loopback, not for the internet."""

import os
import re
import zlib
from urllib.parse import urlsplit

import dj_database_url
import django
from django.core.exceptions import ImproperlyConfigured

from demo_shop import state

# Commands in a second terminal reach the running demo's servers without being told.
_environment = state.running() | {name: value for name, value in os.environ.items() if value}

SECRET_KEY = state.secret("secret-key")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "demo_shop.urls"
TIME_ZONE = "UTC"

# Browsers share cookies between ports, so each demo names its own after its folder.
COOKIE_SUFFIX = f"{zlib.crc32(bytes(state.FOLDER)):08x}"
SESSION_COOKIE_NAME = f"demo_shop_session_{COOKIE_SUFFIX}"
CSRF_COOKIE_NAME = f"demo_shop_csrf_{COOKIE_SUFFIX}"
MESSAGE_STORAGE = "demo_shop.visitors.Messages"

INSTALLED_APPS = [
    "demo_shop",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_distlock",
    "django_distlock.inventory",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "demo_shop.visitors.visitor_middleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_distlock.middleware.LockErrorMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

_database = dj_database_url.parse(
    _environment.get("DATABASE_URL", "sqlite://"), conn_max_age=60, conn_health_checks=True
)
if "DATABASE_URL" not in _environment:
    _database["NAME"] = str(state.FOLDER / "db.sqlite3")
if _database["ENGINE"] == "django.db.backends.sqlite3":
    # SQLite has one writer. These make the others queue for it rather than fail.
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
    }
DATABASES = {"default": _database}


def _next_database(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("redis", "rediss") or not re.fullmatch(r"/?[0-9]*", parts.path):
        raise ImproperlyConfigured("REDIS_URL must look like redis://HOST:PORT/DATABASE.")
    return parts._replace(path=f"/{(int(parts.path.strip('/') or 0) + 1) % 16}").geturl()


# Locks have a Redis database to themselves: clearing a cache flushes its whole database.
if REDIS_URL := _environment.get("REDIS_URL"):
    _locks_url, CELERY_BROKER_URL = REDIS_URL, _next_database(REDIS_URL)
else:
    # A socket that never exists, so that no command strays into another project's Redis.
    _locks_url = "unix:///the-demo-is-not-running"
    CELERY_BROKER_URL = "redis+socket:///the-demo-is-not-running"

CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "locks": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": _locks_url},
}
DISTLOCK = {"CACHE": "locks"}

CELERY_TASK_DEFAULT_QUEUE = "demo_shop"
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False  # Receipts are printed.
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BEAT_SCHEDULE = {
    "expire-holds": {"task": "demo_shop.tasks.expire_holds", "schedule": 5},
}

DEFAULT_FROM_EMAIL = "shop@example.com"
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
else:
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"short": {"format": "%(levelname)s %(name)s: %(message)s"}},
    "filters": {"outages": {"()": "demo_shop.outages.OncePerOutage"}},
    "handlers": {
        "terminal": {"class": "logging.StreamHandler", "formatter": "short", "filters": ["outages"]}
    },
    "root": {"handlers": ["terminal"], "level": "WARNING"},
    # A flash sale would otherwise log each buyer that it turns away.
    "loggers": {"django.request": {"level": "ERROR"}},
}
