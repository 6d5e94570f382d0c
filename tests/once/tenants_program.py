"""What `test_tenants.py` does inside the django-tenants project."""

from django.db import connection
from django.http import HttpResponse
from django.test import RequestFactory
from django_tenants.utils import schema_context

from django_distlock.once import idempotent, once
from tests.fit.tenants.program import set_up, use_scope  # noqa: F401


@once("report")
def report(attempt):
    return f"{connection.schema_name} {attempt}"


@idempotent
def view(request, attempt):
    return HttpResponse(f"{connection.schema_name} {attempt}")


def call_both(schema, attempt):
    request = RequestFactory().post("/", headers={"Idempotency-Key": "k"})
    with schema_context(schema):
        return {report(attempt), view(request, attempt).text}
