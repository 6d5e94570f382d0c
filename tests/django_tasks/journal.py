"""Runs note their start and end in Redis, and stay in between while their key's gate is shut."""

import json
import os

import redis
from django.conf import settings

from tests.support.waiting import wait_until


class Journal:
    def __init__(self):
        url = settings.CACHES["default"]["LOCATION"]
        self.client = redis.Redis.from_url(url, decode_responses=True)

    def run(self, key, note):
        self.client.rpush(f"journal:{key}", json.dumps([f"start {note}".strip(), os.getpid()]))
        wait_until(lambda: not self.client.sismember("gates", key))
        self.client.rpush(f"journal:{key}", json.dumps([f"end {note}".strip(), os.getpid()]))

    def events(self, key):
        return [event for event, _ in self._entries(key)]

    def wait_for_start(self, key):
        """The id of the process."""
        return wait_until(lambda: self._entries(key))[0][1]

    def shut(self, key):
        self.client.sadd("gates", key)

    def open_all(self):
        self.client.delete("gates")

    def _entries(self, key):
        return [json.loads(entry) for entry in self.client.lrange(f"journal:{key}", 0, -1)]
