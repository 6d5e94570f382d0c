import queue
from collections import deque
from collections.abc import Callable

from django_distlock._support.threads import Inbox, NoThread, Timer

DISCOVERY_TIMEOUT = 0.5


class Discovery(Timer):
    """Looks for servers on a thread of its own, so that a silent one cannot hold up a renewal.

    Callers that ask at the same time share one survey, which returns when to run again unasked.
    """

    def __init__(self, survey: Callable[[], float]) -> None:
        super().__init__()
        self._survey = survey
        self._askers: deque[Inbox] = deque()

    def look(self, patience: float) -> bool:
        """Wait for a survey that begins after this call. False if none comes in time."""
        report: Inbox = queue.SimpleQueue()
        self._askers.append(report)
        try:
            self.wake_by(0)
            report.get(timeout=patience)
        except (NoThread, queue.Empty):
            return False
        return True

    def tick(self) -> float:
        askers = [self._askers.popleft() for _ in range(len(self._askers))]
        try:
            return self._survey()
        finally:
            for report in askers:
                report.put(None)
