"""What `test_neighbours.py` does inside the django-tenants project."""

from django.db import connection
from django_tenants.utils import schema_context

from django_distlock.testing import race
from tests.fit.tenants.program import set_up  # noqa: F401


def add_a_row():
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO visit SELECT current_schema() RETURNING name")
        (schema,) = cursor.fetchone()
    connection.set_schema_to_public()  # As the middleware leaves it after another request.
    return schema


def race_in(schema):
    with schema_context(schema), connection.cursor() as cursor:
        cursor.execute("CREATE TABLE visit (name text)")
        orders = race(add_a_row, add_a_row, check=lambda schemas: schemas == [schema] * 2)
        cursor.execute("SELECT count(*) FROM visit")
        return orders, cursor.fetchone()[0]
