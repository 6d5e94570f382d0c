from unittest.mock import Mock

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.db import models
from django.shortcuts import redirect
from django.test.utils import isolate_apps
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.test import force_authenticate
from rest_framework.views import APIView

from tests.docs.examples import run_examples
from tests.project.models import Account, Named


@pytest.fixture
def page(db, redis):
    with isolate_apps("tests.project"):

        class Payment(Named):
            amount = models.IntegerField(db_column="balance")

            class Meta:
                app_label = "project"
                db_table = Account._meta.db_table

        given = (Payment, login_required, redirect, APIView, IsAuthenticated, Response)
        gateway = Mock(**{"charge.return_value": "receipt"})
        yield run_examples("once.md", gateway=gateway, **{each.__name__: each for each in given})


def test_the_functions_run_once(page):
    assert page["first"] == page["again"] == {"payment": Account.objects.get().pk}
    assert [page["charge"](7, 100) for _ in range(2)] == ["receipt"] * 2
    page["gateway"].charge.assert_called_once_with(100, idempotency_key="charge:7")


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
