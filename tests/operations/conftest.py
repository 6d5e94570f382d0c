from contextlib import suppress

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_distlock import LockLost, distlock


@pytest.fixture
def take(redis):
    """Acquire a lease that is released when the test ends."""
    leases = []

    def acquire(*names, **options):
        leases.append(distlock(*names, **options).acquire())
        return leases[-1]

    yield acquire
    for lease in leases:
        with suppress(LockLost):
            lease.release()


@pytest.fixture
def staff(settings):
    """Log in a staff user with the given permissions. The test brings the database."""
    settings.ROOT_URLCONF = "tests.operations.urls"

    def log_in(*codenames, **options):
        user = User.objects.create(username=f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client(**options)
        client.force_login(user)
        client.user = user
        return client

    return log_in


@pytest.fixture
def operator(db, staff):
    return staff("view_heldlock", "force_release")
