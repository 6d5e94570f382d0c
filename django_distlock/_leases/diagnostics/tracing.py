"""Waits and holds as OpenTelemetry spans, once the project has a tracer provider."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from django_distlock._leases.grant import Terms, Trace
from django_distlock._support.display import printable
from django_distlock.exceptions import LockBusy, LockDeadlock, LockUnavailable

INSTALLED = bool(find_spec("opentelemetry") and find_spec("opentelemetry.trace"))

if INSTALLED or TYPE_CHECKING:
    from opentelemetry import trace

    _tracer = trace.get_tracer("django_distlock")

_OUTCOMES = {LockDeadlock: "deadlock", LockBusy: "busy", LockUnavailable: "unavailable"}
_FAULTS = ("deadlock", "unavailable", "lost")


def begin_trace(name: str, terms: Terms) -> Trace | None:
    if not INSTALLED or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    return _Spans(name, terms.label, terms.description.kind)


class _Spans:
    """A wait's span, and then its hold's.

    Both are children of the caller's span. Neither becomes the current one, since a hold may
    outlast its block and end in another thread.
    """

    def __init__(self, name: str, label: str, kind: str) -> None:
        self._label = printable(label)
        self._attributes: dict[str, str | int] = {
            "distlock.name": printable(name),
            "distlock.label": self._label,
            "distlock.kind": kind,
        }
        self._start("wait")

    def hold(self, token: int) -> None:
        self.end("acquired")
        self._attributes["distlock.token"] = token
        self._start("hold")

    def fail(self, error: BaseException) -> None:
        outcomes = (outcome for kind, outcome in _OUTCOMES.items() if isinstance(error, kind))
        self.end(next(outcomes, "interrupted"))

    def end(self, outcome: str) -> None:
        self._span.set_attribute("distlock.outcome", outcome)
        if outcome in _FAULTS:
            self._span.set_status(trace.StatusCode.ERROR, outcome)
        self._span.end()

    def _start(self, phase: str) -> None:
        title = f"distlock {phase} {self._label}"
        self._span = _tracer.start_span(title, attributes=self._attributes)
