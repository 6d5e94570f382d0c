import asyncio
import subprocess
import sys

import pytest
from django.db import transaction
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_distlock import LockLost, LockUnavailable, distlock, force_release
from django_distlock._leases.diagnostics import tracing

pytestmark = pytest.mark.oldest


def traced(function):
    """In a child, since a process can set its provider only once. Returns the finished spans."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with trace.get_tracer("site").start_as_current_span("request") as request:
        function()
    spans = exporter.get_finished_spans()[:-1]
    assert {span.parent.span_id for span in spans} == {request.get_span_context().span_id}
    return [(span.name, dict(span.attributes), span.status.is_ok) for span in spans]


def outcomes(spans):
    return [(name, attributes.get("distlock.outcome"), ok) for name, attributes, ok in spans]


def work():
    @distlock("cart:{pk}")
    def checkout(pk):
        with distlock(f"cart:{pk}"):  # Re-entry is no new hold.
            pass

    async def export():
        async with distlock("export:\ud800", shared=True):
            pass

    checkout(7)
    asyncio.run(export())


@pytest.mark.every_store
def test_waits_and_holds_are_spans_within_the_callers(redis, spawn):
    spans = spawn(traced, work).result()
    assert outcomes(spans) == [
        ("distlock wait cart:{pk}", "acquired", True),
        ("distlock hold cart:{pk}", "released", True),
        ("distlock wait export", "acquired", True),
        ("distlock hold export", "released", True),
    ]
    assert spans[1][1]["distlock.name"] == "cart:7"
    assert spans[1][1]["distlock.token"] > 0
    assert (spans[3][1]["distlock.name"], spans[3][1]["distlock.kind"]) == (
        r"export:\ud800",
        "shared",
    )


def mishaps():
    distlock("a").acquire().detach()
    with distlock("a").attempt():
        pass
    with pytest.raises(LockLost), distlock("b"):
        force_release("b")


def unreachable():
    with pytest.raises(LockUnavailable), distlock("a"):
        pass


@pytest.mark.every_store
def test_a_span_says_how_it_ended(redis, spawn):
    assert outcomes(spawn(traced, mishaps).result())[1:] == [
        ("distlock hold a", "detached", True),
        ("distlock wait a", "busy", True),
        ("distlock wait b", "acquired", True),
        ("distlock hold b", "lost", False),
    ]


def test_an_outage_is_an_error(spawn):
    spans = spawn(traced, unreachable).result()
    assert outcomes(spans) == [("distlock wait a", "unavailable", False)]


def commit_later():
    with transaction.atomic():
        with distlock("a"):
            pass
        trace.get_tracer("site").start_span("after the block").end()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_hold_lasts_until_the_commit(database, redis, spawn):
    titles = [title for title, *_ in spawn(traced, commit_later).result()]
    assert titles == ["distlock wait a", "after the block", "distlock hold a"]


def test_without_a_provider_no_span_is_made(redis, monkeypatch):
    monkeypatch.setattr(tracing, "_Spans", None)
    with distlock("a") as lease:
        assert lease.token


WITHOUT_THE_EXTRA = """
import sys
sys.modules["opentelemetry"] = None
from django.conf import settings
from django_distlock import distlock
settings.configure(DISTLOCK={"URL": sys.argv[1]})
with distlock("a"):
    print("held")
"""


@pytest.mark.slow
def test_the_extra_is_optional(redis):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, redis.caches()["default"]["LOCATION"]]
    assert subprocess.check_output(command, text=True) == "held\n"
