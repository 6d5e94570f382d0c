"""Test processes that have databases of their own have locks of their own."""

import os
import sys
from collections.abc import Mapping

from django.conf import settings


def worker_suffix() -> str:
    """For the prefix of such a process. Empty in any other."""
    if number := getattr(sys.modules.get("django.test.runner"), "_worker_id", 0):
        return f":test-{number}"
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and any(_is_own(database, worker) for database in settings.DATABASES.values()):
        return f":test-{worker}"
    return ""


def _is_own(database: Mapping[str, object], worker: str) -> bool:
    """pytest-django adds the worker to a test database's name, unless it is in memory."""
    name = str(database.get("NAME"))
    return name.endswith(f"_{worker}") or "mode=memory" in name
