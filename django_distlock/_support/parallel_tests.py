import os
import sys

from django.conf import settings


def worker_suffix() -> str:
    """Tells apart the test processes that have databases of their own. Empty in any other."""
    if number := getattr(sys.modules.get("django.test.runner"), "_worker_id", 0):
        return f":test-{number}"
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):  # pytest-django adds it to their names.
        names = [str(database.get("NAME")) for database in settings.DATABASES.values()]
        if any(name.endswith(f"_{worker}") for name in names):
            return f":test-{worker}"
    return ""
