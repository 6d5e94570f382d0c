from django.apps import AppConfig


class DistlockConfig(AppConfig):
    name = "django_distlock"
    verbose_name = "Distributed locks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_distlock import checks  # noqa: F401  Importing registers them.
