"""The locks under comparison, each as its own documentation shows it, with a 30 s lease."""

import socket
from functools import cache as once

import pglock
import pottery
import redis_lock
from django.core.cache import cache
from django_redis import get_redis_connection

from django_distlock import distlock

OURS = "distlock"
CACHE_LOCK = "cache.lock"
RENEWING = "python-redis-lock, renewing"
FLOOR = "two bare round trips"

client = once(get_redis_connection)


class BareRoundTrips:
    """No lock at all: the least that two round trips to this Redis can cost."""

    def __init__(self):
        options = client().connection_pool.connection_kwargs
        self._socket = socket.create_connection((options["host"], options["port"]))

    def __enter__(self):
        self._socket.sendall(b"*1\r\n$4\r\nPING\r\n")
        self._socket.recv(64)

    def __exit__(self, *exc_info):
        self.__enter__()


LOCKS = {
    OURS: lambda: distlock("bench"),
    CACHE_LOCK: lambda: cache.lock("bench", timeout=30),
    "python-redis-lock": lambda: redis_lock.Lock(client(), "bench", expire=30),
    RENEWING: lambda: redis_lock.Lock(client(), "bench", expire=30, auto_renewal=True),
    "pottery": lambda: pottery.Redlock(key="bench", masters={client()}, auto_release_time=30),
    "django-pglock": lambda: pglock.advisory("bench"),
    FLOOR: once(BareRoundTrips),
}
