import os
import warnings

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "demo_shop.settings")

# A demo in a container runs as root, and its worker takes only JSON.
warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")

app = Celery("demo_shop", include=["demo_shop.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
