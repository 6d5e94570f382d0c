"""Unit-test code that takes locks, with no Redis server and no database."""

from django_distlock._lock.fakes import FakeLocks, fake_locks

__all__ = ["FakeLocks", "fake_locks"]
