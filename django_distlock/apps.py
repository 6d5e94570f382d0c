from django.apps import AppConfig, apps

from django_distlock._patches import cachalot, cacheops, redis
from django_distlock._stores import lock_keys_beside


class DistlockConfig(AppConfig):
    name = "django_distlock"
    verbose_name = "Distributed locks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_distlock import _checks  # noqa: F401  Importing registers them.

        # Not at the first lock: a process that takes none can clear a cache, or replay a result.
        redis.install(lock_keys_beside)
        if apps.is_installed("cachalot"):
            cachalot.install()
        if apps.is_installed("cacheops"):
            cacheops.install(lock_keys_beside)
