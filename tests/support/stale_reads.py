"""What projects put between the ORM and their rows: a read replica, and a query cache."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from django.conf import settings
from django.test import override_settings

from tests.support.databases import use_database

QUERY_CACHES = ["cachalot", "cacheops"]


class ReadsFromOther:
    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, *instances, **hints):
        return True


@dataclass
class StaleReads:
    query_cache: str
    cache_url: str
    replica: dict | None = None

    @contextmanager
    def in_use(self):
        """Only in a child process, since the query caches patch Django for good."""
        backend = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": self.cache_url}
        options = {
            "CACHES": settings.CACHES | {"queries": backend},
            "CACHALOT_CACHE": "queries",
            "CACHEOPS_REDIS": self.cache_url,
            "CACHEOPS": {"*.*": {"ops": "all", "timeout": 600}},
            "DATABASE_ROUTERS": [ReadsFromOther()] if self.replica else [],
        }
        with ExitStack() as stack:
            stack.enter_context(override_settings(**options))
            apps = [*settings.INSTALLED_APPS, self.query_cache]
            stack.enter_context(override_settings(INSTALLED_APPS=apps))
            if self.replica:
                stack.enter_context(use_database(self.replica, "other"))
            yield
