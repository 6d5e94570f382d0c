from django.apps import AppConfig


class DistlockConfig(AppConfig):
    name = "django_distlock"
    verbose_name = "Distributed locks"
    default_auto_field = "django.db.models.BigAutoField"
