"""Logs waits of over a second, so that last night's hot lock can be found in the morning."""

from django_distlock._stores.records import Holder
from django_distlock._support.clock import Clock
from django_distlock.signals import logger

LONG_WAIT = 1.0
_QUIET_FOR = 60.0
_MOST_LABELS = 1000


class LongWaits:
    """At most one record a minute for each label."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # By label: until when it stays quiet, and how many waits it has passed over.
        self._labels: dict[str, tuple[float, int]] = {}

    def note(self, name: str, label: str, waited: float, holder: Holder) -> None:
        now = self._clock.now()
        quiet_until, passed_over = self._labels.pop(label, (now, 0))
        if now < quiet_until:
            self._labels[label] = quiet_until, passed_over + 1
            return
        for oldest in list(self._labels)[:-_MOST_LABELS]:
            self._labels.pop(oldest, None)
        self._labels[label] = now + _QUIET_FOR, 0
        details = {"name": name, "label": label, "waited": waited, "count": passed_over + 1}
        details["holder"] = holder.describe()
        logger.warning(
            "Waited %(waited).1f s for %(name)r, which was held by %(holder)s. "
            "Long waits for %(label)r since its last warning: %(count)d.",
            details,
            extra={"lock": details},
        )
