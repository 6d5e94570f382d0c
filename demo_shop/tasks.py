import time

from django.core.mail import send_mail
from django.template.loader import render_to_string
from django.utils import timezone

from demo_shop.celery import app
from demo_shop.models import Order
from django_distlock.celery import UniqueTask
from django_distlock.inventory import ledger
from django_distlock.once import once

SECONDS_A_REPORT = 3


@app.task(base=UniqueTask, unique_on=["reference"], acks_late=True, reject_on_worker_lost=True)
@once("receipt:{reference}")
def send_receipt(reference: str) -> None:
    """The mail goes last, because a rollback cannot take it back."""
    order = Order.objects.get(pk=reference)
    order.receipt_sent_at = timezone.now()
    order.save(update_fields=["receipt_sent_at"])
    text = render_to_string("demo_shop/receipt.txt", {"order": order})
    send_mail(f"Receipt for order {order}", text, None, [order.email])


@app.task(base=UniqueTask, concurrency=1)
def write_report(number: int) -> None:
    """Slow on purpose. The calls that wait for it leave the worker free for receipts."""
    time.sleep(SECONDS_A_REPORT)


@app.task(base=UniqueTask, unique_queue_ttl=60)
def expire_holds() -> None:
    """Beat sends this every few seconds. A tick is skipped while one is queued or running."""
    ledger.expire()
