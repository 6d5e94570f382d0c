import pytest
from django.db import connection, connections

from django_distlock import LockLost
from tests.project.models import Account

ON_SERVERS = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
ON_ONE = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


def balance(using="default"):
    return Account.objects.using(using).get().balance


def store(value, using="default"):
    Account.objects.using(using).update(balance=value)


def loss_from(function):
    with pytest.raises(LockLost) as caught:
        function()
    return caught.value


def kill_connection():
    """End this thread's session from another one, as an operator or a failover would."""
    postgres = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()" if postgres else "SELECT CONNECTION_ID()")
        (session,) = cursor.fetchone()
    killer = connections.create_connection("default")
    with killer.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(%s, 10000)" if postgres else "KILL %s", [session]
        )
    killer.close()
