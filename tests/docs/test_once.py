import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import stripe
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.db import models
from django.shortcuts import redirect
from django.test.utils import isolate_apps
from ninja import Router, Schema
from ninja.testing import TestClient
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.test import force_authenticate
from rest_framework.views import APIView

from tests.docs.examples import run_examples
from tests.project.models import Account, Named


class FakeStripe(BaseHTTPRequestHandler):
    """Makes one payment for each idempotency key."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        keys = self.server.keys
        keys.append(self.headers["Idempotency-Key"])
        self.send_response(200 if self.path == "/v1/payment_intents" else 404)
        self.end_headers()
        intent = {"object": "payment_intent", "id": f"pi_{keys.index(keys[-1])}"}
        self.wfile.write(json.dumps(intent).encode())


@pytest.fixture
def stripe_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FakeStripe) as server:
        server.keys = []
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(db, redis, stripe_server):
    address = f"http://127.0.0.1:{stripe_server.server_port}"
    client = stripe.StripeClient("sk_test_0", base_addresses={"api": address})
    with isolate_apps("tests.project"):

        class Payment(Named):
            amount = models.IntegerField(db_column="balance")

            class Meta:
                app_label = "project"
                db_table = Account._meta.db_table

        given = (Payment, login_required, redirect, APIView, IsAuthenticated, Response, Schema)
        names = {each.__name__: each for each in given}
        api = Router(auth=lambda request: SimpleNamespace(organisation_id=7))
        yield run_examples("once.md", stripe_client=client, api=api, **names)


def test_the_functions_run_once(page):
    assert page["first"] == page["again"] == {"payment": Account.objects.get().pk}


def test_a_charge_that_was_cut_short_is_finished_and_not_repeated(page, stripe_server):
    with patch.object(page["Payment"], "save", side_effect=KeyError), pytest.raises(KeyError):
        page["charge"](7, 100, "pm_card_visa")
    assert [page["charge"](7, 100, "pm_card_visa") for _ in range(2)] == ["pi_0"] * 2
    assert stripe_server.keys == ["charge:7"] * 2
    assert Account.objects.filter(balance=100).count() == 1


def test_the_ninja_handler_runs_once(page):
    client, headers = TestClient(page["api"]), {"Idempotency-Key": "k"}
    answers = [client.post("/payments", json={"amount": 9}, headers=headers) for _ in range(2)]
    assert [each.json() for each in answers] == [{"payment": Account.objects.get(balance=9).pk}] * 2


def test_the_views_run_once(page, rf):
    user = User.objects.create(username="ann")
    for amount, view in enumerate([page["pay"], page["Payments"].as_view()]):
        for _ in range(2):
            request = rf.post("/", {"amount": amount}, headers={"Idempotency-Key": f"k{amount}"})
            request.user = user
            force_authenticate(request, user)
            response = view(request)
        assert response["Idempotent-Replayed"] == "true"
        assert Account.objects.filter(balance=amount).count() == 1
