import gc
import os

from django.core.wsgi import get_wsgi_application
from django.urls import reverse

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "demo_shop.settings")
application = get_wsgi_application()

# Load the views before the server forks, and keep the collector off the memory that it shares.
reverse("products")
gc.freeze()
