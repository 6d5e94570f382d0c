"""A django-tenants project. `DEPLOYMENT` in the environment says where its servers are."""

import json
import os

_servers = json.loads(os.environ["DEPLOYMENT"])

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.fit.tenants.program"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MIDDLEWARE = [
    "django_tenants.middleware.main.TenantMainMiddleware",
    "django_distlock.middleware.LockErrorMiddleware",
]

SHARED_APPS = [
    "django_tenants",
    "django.contrib.contenttypes",
    "django_distlock",
    "tests.fit.tenants.customers",
]
TENANT_APPS = ["django_distlock.inventory", "tests.fit.tenants.books"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL = "customers.Customer"
TENANT_DOMAIN_MODEL = "customers.Domain"

DATABASES = {"default": _servers["database"] | {"ENGINE": "django_tenants.postgresql_backend"}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
CACHES = {
    "default": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": _servers["broker"],
        "KEY_FUNCTION": "django_tenants.cache.make_key",
    }
}
DISTLOCK = {"URL": _servers["locks"]}
BROKER = _servers["broker"]
