from __future__ import annotations  # django-ninja must find these names through the decorator.

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import HttpResponse
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from django.urls import path
from ninja import NinjaAPI, Router, Schema, Status
from ninja.decorators import decorate_view
from ninja.errors import HttpError
from ninja.pagination import paginate

from django_distlock.once import idempotent
from tests.project.models import Account

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.urls(__name__)]


class Balance(Schema):
    balance: int


api, router = NinjaAPI(auth=lambda request: "acme", urls_namespace="handlers"), Router()
RESULTS = {
    "instance": lambda account: Status(201, account),
    "schema": lambda account: Balance(balance=account.balance),
    "queryset": lambda account: Status(202, Account.objects.all()),
    "nothing": lambda account: Status(204, None),
    "response": lambda account: HttpResponse("done"),
    "refusal": lambda account: Status(402, {"why": "declined"}),
    "invalid": lambda account: {"balance": "much"},
}
SCHEMAS = {200: Balance, 201: Balance, 202: list[Balance], 204: None, 402: dict}


@api.post("/{kind}", response=SCHEMAS)
@idempotent
def create(request, kind: str, body: Balance, response: HttpResponse):
    account = Account.objects.create(balance=body.balance)
    response["Location"] = "/there"
    if kind == "error":
        raise HttpError(409, "no")
    return RESULTS[kind](account)


@router.api_operation(["POST", "PUT"], "/")
def undecorated(request):
    return {"account": Account.objects.create().pk}


@api.post("/pages/", response=list[Balance])
@idempotent
@paginate
def pages(request):
    return [Account.objects.create()]


@api.post("/early/")
@decorate_view(lambda run: idempotent(lambda request: run(request)))
def hidden(request):
    return Account.objects.create().pk


router.add_decorator(idempotent)
api.add_router("/router", router)
urlpatterns = [path("", api.urls)]


def send(client, path):
    return client.post(path, {"balance": 5}, "application/json", headers={"Idempotency-Key": "k"})


@pytest.mark.parametrize(
    ("kind", "status", "text"),
    [
        ("instance", 201, '{"balance": 5}'),
        ("schema", 200, '{"balance": 5}'),
        ("queryset", 202, '[{"balance": 5}]'),
        ("nothing", 204, ""),
        ("response", 200, "done"),
    ],
)
def test_whatever_a_handler_returns_is_replayed(client, kind, status, text):
    first, again = send(client, f"/{kind}"), send(client, f"/{kind}")
    assert (first.status_code, first.text) == (again.status_code, again.text) == (status, text)
    assert dict(again.headers) == {**first.headers, "Idempotent-Replayed": "true"}
    assert ("Location" in again, Account.objects.count()) == (kind != "response", 1)


@pytest.mark.parametrize(("kind", "status"), [("refusal", 402), ("error", 409), ("invalid", 500)])
def test_a_refusal_or_a_result_that_breaks_its_schema_is_rolled_back(client, kind, status):
    client.raise_request_exception = False
    assert send(client, f"/{kind}").status_code == status
    assert not Account.objects.exists()


@pytest.mark.parametrize("path", ["/router/", "/pages/"])
def test_a_whole_router_or_a_paginated_handler(client, path):
    first, again = send(client, path), send(client, path)
    assert (again.status_code, again.json()) == (200, first.json())
    assert Account.objects.count() == 1


def test_an_upload_that_its_middleware_has_parsed(client, settings):
    settings.MIDDLEWARE = ["ninja.compatibility.files.fix_request_files_middleware"]

    def upload(content):
        body = encode_multipart(BOUNDARY, {"scan": SimpleUploadedFile("a.txt", content)})
        return client.put("/router/", body, MULTIPART_CONTENT, headers={"Idempotency-Key": "k"})

    assert upload(b"one").json() == upload(b"one").json()
    assert upload(b"two").status_code == 422


@pytest.mark.parametrize(
    "misplace",
    [
        lambda api: idempotent(api.post("/")(lambda request: None)),
        lambda api: api.post("/")(decorate_view(idempotent)(lambda request: None)),
        lambda api: api.add_decorator(idempotent, mode="view") or api.urls,
        lambda api: idempotent(api.urls[0][-2].callback),
    ],
)
def test_a_place_before_authentication_is_an_error(misplace):
    other = NinjaAPI(urls_namespace="misplaced")
    other.post("/a")(lambda request: None)
    with pytest.raises(TypeError, match="before django-ninja's authentication"):
        misplace(other)


def test_so_is_one_that_a_wrapper_hides(client):
    with pytest.raises(TypeError, match="would skip authentication"):
        send(client, "/early/")
    assert not Account.objects.exists()
