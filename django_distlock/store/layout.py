"""Where a lock lives in Redis.

This is a stored format. Processes of different releases must find the same keys during a
deploy, or they would not exclude each other.
"""

from dataclasses import dataclass
from zlib import crc32

from django_distlock.store.scripts import pack

BUCKETS = 128

# A queued task's claim shares a bucket with its run, so that one script can see both.
CLAIM_SUFFIX = ":queued"


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def decode_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogatepass")


@dataclass(slots=True)
class Place:
    """A name's bucket, and its three keys packed for the wire."""

    name: str
    raw_name: bytes
    bucket: int
    packed_keys: bytes


class Layout:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.stems = [f"{prefix}:{{{bucket}}}:".encode() for bucket in range(BUCKETS)]
        self.packed_bucket_keys = [pack(stem + b"index", stem + b"token") for stem in self.stems]

    def place(self, name: str) -> Place:
        raw = encode_name(name)
        bucket = crc32(raw.removesuffix(_RAW_CLAIM_SUFFIX)) % BUCKETS
        stem = self.stems[bucket]
        keys = pack(stem + b"holders:" + raw, stem + b"queue:" + raw, stem + b"waiters:" + raw)
        return Place(name, raw, bucket, keys)

    def marker(self, run: Place, message: bytes) -> bytes:
        return b"%bmarker:%b:%b" % (self.stems[run.bucket], run.raw_name, message)

    def channel(self, process_id: str) -> bytes:
        return f"{self.prefix}:wake:{process_id}".encode()


_RAW_CLAIM_SUFFIX = CLAIM_SUFFIX.encode()
