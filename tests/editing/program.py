"""What the tests call in the project's process."""

from contextlib import ExitStack

from django.apps import apps
from django.contrib.auth.models import User
from django.test import Client

from django_distlock import distlock
from django_distlock.orm import require_lock
from tests.editing.catalogue.models import Part, Product, Variant
from tests.operations.live_site import live_site
from tests.support.databases import create_tables
from tests.support.holders import wait_for_waiters

_running = ExitStack()


def serve():
    """The site's URL, and a superuser's session."""
    create_tables()
    client = Client()
    client.force_login(User.objects.create_superuser("bob"))
    return _running.enter_context(live_site()), client.cookies["sessionid"].value


def reset():
    with require_lock.suspended():
        Product.objects.all().delete()
    Product.history.all().delete()
    Product.objects.create(pk=1, name="Mug", tags=["a", "b"])
    for pk, name in enumerate(["Red", "Blue"], 1):
        Variant.objects.create(pk=pk, product_id=1, name=name)
        Part.objects.create(pk=pk, variant_id=pk, name=f"{name} lid")


def _rows(model):
    return apps.get_model("catalogue", model).objects.order_by("pk")


def stored(model, *fields):
    return list(_rows(model).values_list(*fields, flat=len(fields) == 1))


def add(model, **values):
    _rows(model).create(**values)


def change(model, pk, **values):
    with require_lock.suspended():
        _rows(model).filter(pk=pk).update(**values)


def delete(model, pk):
    with require_lock.suspended():
        _rows(model).filter(pk=pk).delete()


def first_version():
    return Product.history.earliest().pk


def hold(model, pk):
    global _lease
    _lease = distlock(_rows(model).get(pk=pk)).acquire()


def release_once_awaited(model, pk, **values):
    """The holder's last act is to store these values."""
    wait_for_waiters(f"catalogue.{model.lower()}:{pk}", 1)
    change(model, pk, **values)
    _lease.release()
