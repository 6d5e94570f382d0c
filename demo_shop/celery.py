import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "demo_shop.settings")

app = Celery("demo_shop", include=["demo_shop.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
