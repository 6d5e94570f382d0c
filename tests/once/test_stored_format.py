"""Rows that 0.2 wrote still answer, and its processes can still write them."""

import json

import pytest
from django.contrib.auth.models import User
from django.db import connection

from django_distlock.once import idempotent, once

RESPONSE = {
    "fingerprint": "ceacaa621d0d6a57a402930517a4f09f3f9eeb3bdf26c159a6a65e9aba2a03f7",
    "status": 200,
    "headers": {"Content-Type": "text/html; charset=utf-8"},
    "body": "b2xk",
}
DIGESTS = {
    "once": "eccf7c7d50300118ada31ef553e43a31b01ff09bb42dc7e05633ade5dfb4a548",
    "user": "3b096f804c97bbee10f50b45faedbaddc0919069ee0d0982a6b7723b887c1ff0",
    "session": "122d927b4a23a3c1a820bb9aa91f7ab3bc10b9e0d3db6fd191f347ac6c1060f0",
    "csrf": "e4af5c9224de976da3091511c208aeec3fa7a44292eac48e6072291f7d274135",
    "header": "1267b049217ebbb2c3f70725edb60593b7f46bc184e3036413bb2386f4e20d73",
}


def insert(kind, result):
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO django_distlock_once (digest, result, expires_at) VALUES (%s, %s, %s)",
            [DIGESTS[kind], json.dumps(result), "2999-01-01 00:00:00"],
        )


def test_a_result(database):
    insert("once", "old")
    assert once("job:{key}")(lambda key: "new")("k") == "old"


@pytest.mark.parametrize(
    ("kind", "headers"),
    [
        ("user", {}),
        ("session", {"Cookie": "sessionid=s; csrftoken=c"}),
        ("csrf", {"Cookie": "csrftoken=c"}),
        ("header", {"Authorization": "Key a"}),
    ],
)
def test_a_response(db, rf, kind, headers):
    insert(kind, RESPONSE)
    request = rf.post("/", "{}", "application/json", headers={"Idempotency-Key": "k"} | headers)
    request.user = User(pk=1) if kind == "user" else None
    assert idempotent(lambda request: pytest.fail("ran"))(request).text == "old"
