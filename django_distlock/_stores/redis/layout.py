"""Where a lock lives in Redis.

This is a stored format. Processes of different releases must find the same keys during a
deploy, or they would not exclude each other.
"""

import re
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from django_distlock._stores.operations import CLAIM_SUFFIX
from django_distlock._support.text import encode

BUCKETS = 128

_RAW_CLAIM_SUFFIX = encode(CLAIM_SUFFIX)


class KeySet(NamedTuple):
    name: bytes
    bucket: int
    keys: tuple[bytes, ...]  # holders, queue, waiters


class Layout:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.stems = [f"{prefix}:{{{bucket}}}:".encode() for bucket in range(BUCKETS)]
        self.bucket_keys = [(stem + b"index", stem + b"token") for stem in self.stems]
        self.recent_place = lru_cache(maxsize=256)(self.place)

    def place(self, name: str) -> KeySet:
        raw = encode(name)
        # A claim shares a bucket with its run, so that one script can see both.
        bucket = crc32(raw.removesuffix(_RAW_CLAIM_SUFFIX)) % BUCKETS
        stem = self.stems[bucket]
        keys = (stem + b"holders:" + raw, stem + b"queue:" + raw, stem + b"waiters:" + raw)
        return KeySet(raw, bucket, keys)

    def includes(self, key: bytes | str) -> bool:
        """Also those of a parallel test's process, whose prefix has a suffix."""
        pattern = re.escape(self._prefix.encode()) + rb"(:test-\w+)?:\{\d+\}:"
        return bool(re.match(pattern, encode(key) if isinstance(key, str) else key))

    def swept(self, place: KeySet) -> bytes:
        return self.stems[place.bucket] + b"swept:" + place.name

    def marker(self, run: KeySet, message: str) -> bytes:
        return b"%bmarker:%b:%b" % (self.stems[run.bucket], run.name, encode(message))

    def rate_keys(self, rate: KeySet) -> list[bytes]:
        stem = self.stems[rate.bucket]
        return [stem + kind + rate.name for kind in (b"entries:", b"places:", b"returns:")]

    def channel(self, process_id: str) -> bytes:
        return f"{self._prefix}:wake:{process_id}".encode()
