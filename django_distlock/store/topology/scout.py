from collections.abc import Callable
from threading import Event

from django_distlock.store.daemon import Timer

DISCOVERY_TIMEOUT = 0.5
DISCOVERY_TIMEOUTS = {
    "socket_timeout": DISCOVERY_TIMEOUT,
    "socket_connect_timeout": DISCOVERY_TIMEOUT,
}


class Scout(Timer):
    """Looks for servers on a thread of its own, so that a silent one cannot hold up a renewal.

    Callers that ask at the same time share one survey, which returns when to run again unasked.
    """

    def __init__(self, survey: Callable[[], float]) -> None:
        super().__init__()
        self._survey = survey
        self._next_report = Event()

    def look(self, patience: float) -> bool:
        """Wait for a survey that begins after this call. False if it takes too long."""
        report = self._next_report
        self.wake_by(0)
        return report.wait(patience)

    def tick(self) -> float:
        report, self._next_report = self._next_report, Event()
        try:
            return self._survey()
        finally:
            report.set()
