"""One line in the terminal for a Redis outage, not a traceback for each thing that it breaks."""

import logging
import time

import kombu.exceptions
import redis
from celery.beat import SchedulingError

from demo_shop import state
from django_distlock import LockUnavailable

REDIS_IS_DOWN = (
    LockUnavailable,
    kombu.exceptions.OperationalError,
    redis.ConnectionError,
    redis.TimeoutError,
)

_SECONDS_BETWEEN_OUTAGES = 60
_LAST_FAILURE = state.FOLDER / "last-outage"  # A file, so that all processes share it.


class OncePerOutage(logging.Filter):
    """Records about anything else pass unchanged."""

    def filter(self, record: logging.LogRecord) -> bool:
        if getattr(record, "status_code", None) == 503:  # Django's echo of the error behind it.
            return False
        mentioned = [*(record.exc_info or ()), *(record.args or ())]
        causes = [each for each in mentioned if isinstance(each, (*REDIS_IS_DOWN, SchedulingError))]
        if not causes:
            return True
        last = _LAST_FAILURE.stat().st_mtime if _LAST_FAILURE.exists() else 0
        _LAST_FAILURE.touch()
        record.msg = "Redis is unavailable, so carts and receipts must wait for it. %s"
        record.args, record.exc_info, record.exc_text = (causes[0],), None, None
        return time.time() - last > _SECONDS_BETWEEN_OUTAGES
