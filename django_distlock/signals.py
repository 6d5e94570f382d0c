"""What happens to locks, as signals and as records of the ``django_distlock`` logger.

Each signal is sent once per name, with ``name``, ``label`` and ``kind``, and with the
arguments noted beside it. Times are in seconds.
"""

import logging
from typing import Any

from django.dispatch import Signal

__all__ = ["lock_acquired", "lock_busy", "lock_force_released", "lock_lost", "lock_released"]

logger = logging.getLogger("django_distlock")


class _LockSignal(Signal):
    def __init__(self, level: int, message: str) -> None:
        super().__init__()
        self._level = level
        self._message = message

    def has_audience(self) -> bool:
        return bool(self.receivers) or logger.isEnabledFor(self._level)

    def announce(self, **details: Any) -> None:
        logger.log(self._level, self._message, details, extra={"lock": details})
        try:
            self.send_robust(sender=None, **details)
        except Exception:
            # Django lets out the failure of a receiver with no __qualname__, such as a partial,
            # and cannot call an async receiver from blocking code on an event loop.
            logger.exception("A receiver of a signal about %r failed.", details["name"])


# token, waited
lock_acquired = _LockSignal(logging.DEBUG, "Acquired %(name)r after %(waited).3f s.")
# waited
lock_busy = _LockSignal(logging.INFO, "%(name)r was still busy after %(waited).3f s.")
# token, held
lock_released = _LockSignal(logging.DEBUG, "Released %(name)r after %(held).3f s.")
# token, held
lock_lost = _LockSignal(logging.WARNING, "Lost %(name)r after %(held).3f s.")
# token, held
lock_force_released = _LockSignal(logging.WARNING, "Force-released %(name)r after %(held).3f s.")
