"""What the tests do inside the django-tenants project."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from uuid import uuid4

import httpx
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.handlers.asgi import ASGIHandler
from django.core.management import call_command
from django.db import connection, transaction
from django.http import JsonResponse
from django.test import override_settings
from django.urls import path
from django_tenants.utils import schema_context

from django_distlock import LockBusy, distlock, held_locks
from django_distlock.cache import aget_or_set
from django_distlock.inventory import ledger
from django_distlock.once import once
from tests.fit.tenants import tasks
from tests.fit.tenants.books.models import Invoice
from tests.fit.tenants.customers.models import Customer

_changes = ExitStack()


def set_up(*schemas):
    call_command("migrate_schemas", shared=True, verbosity=0)
    _create_tables("customers")
    for schema in schemas:
        customer = Customer(schema_name=schema)
        customer.save(verbosity=0)
        customer.domains.create(domain=f"{schema}.test")
        with schema_context(schema):
            _create_tables("books")
            Invoice.objects.create(pk=7)


def _create_tables(label):
    with connection.schema_editor() as editor:
        for model in apps.get_app_config(label).get_models():
            editor.create_model(model)


def use_scope(function):
    _changes.close()
    _changes.enter_context(override_settings(DISTLOCK=settings.DISTLOCK | {"SCOPE": function}))


def use_database_store(function):
    _changes.enter_context(override_settings(DISTLOCK={"DATABASE": "default", "SCOPE": function}))


def check_ids(**changes):
    with override_settings(**changes):
        return [message.id for message in checks.run_checks(tags=["distlock"])]


def _target(what):
    rows = {"invoice": Invoice.objects, "customer": Customer.objects}
    return rows[what].earliest("pk") if what in rows else what


def excludes(what, first, second, **options):
    with schema_context(first):
        lease = distlock(_target(what), **options).acquire()
    try:
        with schema_context(second):
            distlock(_target(what), wait=0, **options).acquire().release()
    except LockBusy:
        return True
    finally:
        lease.release()
    return False


def add_credit(schemas, times):
    """Each tenant changes the one shared row at once. Returns how much it grew."""

    def add(schema):
        with schema_context(schema):
            for _ in range(times):
                customer = _target("customer")
                with distlock(customer, atomic=True, refresh=True, wait=None):
                    Customer.objects.filter(pk=customer.pk).update(credit=customer.credit + 1)
        connection.close()

    before = _target("customer").credit
    with ThreadPoolExecutor() as threads:
        list(threads.map(add, schemas))
    return _target("customer").credit - before


def restock(schema, quantity):
    with schema_context(schema):
        return ledger.restock("MUG", quantity, reference="delivery").available


@once("event:{number}")
def _apply(number):
    return [connection.schema_name, uuid4().hex]


def apply_event(schema, number):
    with schema_context(schema):
        return _apply(number)


def send(schema, task):
    with schema_context(schema):
        return getattr(tasks, task).delay(7).id


def send_on_commit(schema, task):
    """The commit comes after the tenant has been left."""
    with transaction.atomic(), schema_context(schema):
        getattr(tasks, task).delay_on_commit(7)


def enqueue_in_turn(schema):
    from tests.fit.tenants import immediate

    with schema_context(schema):
        for _ in range(3):
            immediate.count.enqueue()
    return immediate.runs


def outcome(task_id):
    return tasks.app.AsyncResult(task_id).get(timeout=60)


def receipts(schema):
    with schema_context(schema):
        return Invoice.objects.get().receipts


async def _names():
    return [held.name for held in await sync_to_async(held_locks)()]


@distlock("decorated")
async def _every_async_form(request):
    lease = await distlock("acquired").aacquire()
    async with distlock("block"), distlock("block"), distlock.first_free(Invoice.objects):
        names = await aget_or_set("totals", _names, timeout=0)
        is_locked = await distlock("block").alocked()
    await lease.arelease()
    return JsonResponse({"names": names, "is_locked": is_locked})


urlpatterns = [path("", _every_async_form)]


def visit(schema):
    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(ASGIHandler())) as client:
            return (await client.get(f"http://{schema}.test/")).json()

    return asyncio.run(get())


def ask_on_the_event_loop():
    async def ask():
        return distlock("block").owned()

    return asyncio.run(ask())
