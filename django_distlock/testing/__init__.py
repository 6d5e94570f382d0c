"""Test code that takes locks, with no Redis server."""

from django_distlock._lock.fakes import FakeLocks, fake_locks
from django_distlock.testing._errors import RaceError
from django_distlock.testing._race import race

__all__ = ["FakeLocks", "RaceError", "fake_locks", "race"]
