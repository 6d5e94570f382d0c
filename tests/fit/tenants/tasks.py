import time

import redis
from django.conf import settings
from django.db import connection
from django.db.models import F
from tenant_schemas_celery.app import CeleryApp
from tenant_schemas_celery.task import TenantTask

from django_distlock.celery import UniqueTaskMixin

app = CeleryApp("tenants", broker=settings.BROKER, backend=settings.BROKER)
app.conf.broker_transport_options = {"polling_interval": 0.05}


class UniqueTenantTask(UniqueTaskMixin, TenantTask):
    pass


def write_receipt(invoice_id):
    from tests.fit.tenants.books.models import Invoice

    with redis.Redis.from_url(settings.BROKER) as client:
        client.rpush("started", connection.schema_name)
        while client.exists("gate"):
            time.sleep(0.01)
    Invoice.objects.filter(pk=invoice_id).update(receipts=F("receipts") + 1)
    return connection.schema_name


receipt = app.task(write_receipt, base=UniqueTenantTask, name="receipt")
reminder = app.task(write_receipt, base=UniqueTenantTask, name="reminder", on_duplicate="queue")
statement = app.task(
    write_receipt,
    base=UniqueTenantTask,
    name="statement",
    on_duplicate="queue",
    concurrency=1,
    unique_lease=3,
)
reindex = app.task(write_receipt, base=UniqueTenantTask, name="reindex", debounce=0.5)
hourly = app.task(write_receipt, base=UniqueTenantTask, name="hourly", rate="1/h")
