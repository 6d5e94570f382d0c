from tests.editing.settings import *  # noqa: F403

INSTALLED_APPS += ["django_distlock.inventory"]  # noqa: F405
