"""The sweep's thread wakes a line at each time that it is asked to, and never before."""

from types import SimpleNamespace

from django_distlock._support.clock import monotonic
from django_distlock.celery._sweep import Sweep


def test_an_appointment_just_after_another_is_kept(monkeypatch):
    sweep, woken, now = Sweep(), [], [monotonic()]
    monkeypatch.setattr("django_distlock.celery._sweep.monotonic", lambda: now[0])
    sweep._waker, sweep._next_sweep = SimpleNamespace(wake=woken.append), now[0] + 60
    for delay in (1, 1.005):
        sweep._appointments.append((now[0] + delay, "line"))
        sweep.tick()
    for count, step in enumerate((1.001, 0.005), start=1):
        now[0] += step
        sweep.tick()
        assert woken == count * ["line"]
