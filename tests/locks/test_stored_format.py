"""Processes of different releases share these keys and records. Never change the values."""

import json

import pytest

from django_distlock import distlock, held_locks
from django_distlock._lock.transactions.fence import digest_of
from tests.support.holders import is_free, pass_through, wait_for_waiters


@pytest.mark.parametrize(
    ("name", "bucket"), [("report", 4), ("report:queued", 4), ("{a}", 68), ("日本語", 101)]
)
def test_keys(redis, spawn, name, bucket):
    with distlock(name):
        spawn(pass_through, name)
        wait_for_waiters(name, 1)
        found = {key: redis.client.type(key) for key in redis.client.scan_iter()}
    stem = f"distlock:{{{bucket}}}"
    assert found == {
        f"{stem}:index": "zset",
        f"{stem}:token": "string",
        f"{stem}:holders:{name}": "hash",
        f"{stem}:queue:{name}": "list",
        f"{stem}:waiters:{name}": "hash",
    }


def test_records_written_by_another_release_are_honoured(redis):
    now = redis.client.time()[0] * 1000
    details = '{"host":"web-1","pid":7,"thread":"t","site":"a.py:1","label":"l","later":"key"}'
    stem = "distlock:{4}"
    record = f"{now + 60000} 60000 1234567890123456 {now} exclusive {details}"
    redis.client.hset(f"{stem}:holders:report", "old.1", record)
    redis.client.zadd(f"{stem}:index", {"report": now + 60000})
    assert not is_free("report")
    (held,) = held_locks()
    assert (held.host, held.pid, held.token, held.ttl) == ("web-1", 7, 1234567890123456, 60)


def test_a_waiter_of_another_release_is_served(redis):
    stem, messages = "distlock:{4}", redis.client.pubsub()
    messages.subscribe("distlock:wake:old")
    messages.get_message(timeout=10)
    with distlock("report"):
        seconds, microseconds = redis.client.time()
        now = seconds * 1000 + microseconds // 1000
        record = f'{now} {now} 60000 1 1 distlock:wake:old exclusive {{"pid":7}}'
        redis.client.hset(f"{stem}:waiters:report", "old.1", record)
        redis.client.rpush(f"{stem}:queue:report", "old.1")
    owner, token, granted_at = messages.get_message(timeout=10)["data"].split()
    messages.close()
    granted_ms = int(granted_at) // 1000
    assert redis.client.hgetall(f"{stem}:holders:report") == {
        owner: f'{granted_ms + 60000} 60000 {token} {granted_ms} exclusive {{"pid":7}}'
    }
    assert owner == "old.1"


def test_prefixes_keep_projects_apart(settings):
    with distlock("report"):
        settings.DISTLOCK = {"PREFIX": "other"}
        assert is_free("report")


def test_the_fence_digest():
    assert digest_of("report") == "845e91831319e89c4d656bdb80c278ac09a7230d61e5dfd2e1b1fbb436ac8917"


def test_the_handle():
    handle = distlock("report", ttl=5).acquire().detach()
    owner = handle["leases"][0][1]
    assert json.loads(json.dumps(handle)) == {
        "distlock": 1,
        "leases": [["report", owner]],
        "options": {"ttl": 5, "max_hold": None, "label": "report", "shared": False, "limit": None},
    }
