"""A user's code, as written for the released versions. Every version runs it, so only add to it."""

import datetime
import io
import json
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection, connections
from django.test import override_settings

from demo_shop.models import Cart, FlashSale, Order, Product
from django_distlock import LockBusy, LockLost, distlock, force_release, held_locks
from django_distlock.celery import DuplicateTask
from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation
from tests.released import surface, tasks
from tests.released.models import Counter

_blocks = ExitStack()
_counter = Counter(pk=1)

HELD_FIELDS = ["name", "label", "token", "kind", "host", "pid", "thread", "site", "task_id", "ttl"]


def use_database(settings):
    connection.close()
    connections.settings["default"] = connections.configure_settings({"default": settings})[
        "default"
    ]
    del connections["default"]
    ContentType.objects.clear_cache()


def use_store(setting):
    override_settings(DISTLOCK=setting).enable()


def offers(what):
    return getattr(surface, what)()


def migrate():
    call_command("migrate", verbosity=0)
    call_command("migrate", run_syncdb=True, verbosity=0)


def columns():
    """Of each table that has the project's data."""
    look = connection.introspection
    with connection.cursor() as cursor:
        return {
            table: [column.name for column in look.get_table_description(cursor, table)]
            for table in look.table_names()
            if "distlock" in table or table.startswith("demo_shop")
        }


def rows(columns):
    quote, found = connection.ops.quote_name, {}
    with connection.cursor() as cursor:
        for table, names in columns.items():
            cursor.execute(f"SELECT {', '.join(map(quote, names))} FROM {quote(table)}")
            found[table] = sorted(map(repr, cursor.fetchall()))
    return found


def trade():
    """Leave an order in each state, and something in each of the shop's tables."""
    mug = ledger.restock("Müg ", 100, store="Leeds", reference="delivery-1")
    room = ledger.restock("ROOM", 9, date=datetime.date(2030, 5, 17))
    ledger.restock("Müg ", -3, store="Leeds")
    for order in ("frozen", "paid", "cancelled", "refunded", "part refunded"):
        ledger.freeze(order, {mug: 2, room: 1}, expires_in=3600)
    ledger.unfreeze("cancelled")
    for order in ("paid", "refunded", "part refunded"):
        ledger.deduct(order)
    ledger.refund("refunded")
    ledger.refund("part refunded", {mug: 1}, reference="return-1")
    ledger.freeze("expired", {mug: 1}, expires_in=3600)
    Reservation.objects.filter(reference="expired").update(expires_at="2020-01-01T00:00Z")
    ledger.expire()

    product = Product.objects.create(sku="MUG", name="Mug", price="4.50", stock=mug)
    cart = Cart.objects.create(visitor=uuid.uuid4(), quantities={"MUG": 2})
    paid = Reservation.objects.get(reference="paid")
    order = Order.objects.create(
        reference=uuid.uuid4(), visitor=cart.pk, email="a@example.com", total=9, reservation=paid
    )
    order.lines.create(product=product, quantity=2, price="4.50")
    FlashSale.objects.create(left=1, stock=room).purchases.create()


def trade_as_in_0_2():
    mug = Inventory.objects.get(store="Leeds")
    ledger.freeze("changed", {mug: 1}, expires_in=60)
    ledger.amend("changed", {mug: 3}, reference="more")
    ledger.extend("changed", expires_in=3600)
    ledger.deduct("changed", {mug: 1}, reference="first part")
    ledger.unfreeze("changed")
    ledger.refund("changed")
    ledger.count({"CAP": 5}, store="York", reference="stocktake")
    ledger.transfer("CAP", 2, source="York", target="Hull", reference="van")


def do_once(value):
    from django_distlock.once import once  # 0.1 has none.

    return once("the key")(lambda: value)()


def on_the_database_store(name, *args):
    with override_settings(DISTLOCK={"DATABASE": "default"}):
        return globals()[name](*args)


def books():
    """What the models say."""
    counters = ["sku", "store", "date", "quantity", "available", "frozen", "used"]
    log = InventoryOperation.objects.order_by("pk")
    return {
        "stock": list(Inventory.objects.order_by("pk").values_list(*counters)),
        "orders": {each.reference: str(each.state) for each in Reservation.objects.all()},
        "log": [(str(each.kind), each.quantity, each.reference) for each in log],
        "shop": [(each.email, each.total, each.lines.count()) for each in Order.objects.all()],
        "carts": [each.quantities for each in Cart.objects.all()],
        "drift": len(ledger.audit()),
    }


def step(name, *args, mugs=None, **kwargs):
    """Take a step of the ledger, and return whether it changed anything."""
    lines = [{Inventory.objects.get(store="Leeds"): mugs}] if mugs else []
    return getattr(ledger, name)(*args, *lines, **kwargs).changed


def add(times=1, threads=1, **options):
    def one_thread(_):
        for _ in range(times):
            with distlock(_counter, wait=None, **options):
                counter, _ = Counter.objects.get_or_create(pk=1)
                counter.value += 1
                counter.save()
        connections.close_all()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(one_thread, range(threads)))


def total():
    return sum(Counter.objects.values_list("value", flat=True))


def enter_and_read():
    _blocks.enter_context(distlock(_counter, atomic=True, refresh=True))


def write_and_leave():
    """Return whether it was committed."""
    try:
        with _blocks:
            _counter.value += 1
            _counter.save()
    except LockLost as error:
        return not error.rolled_back
    return True


def enter(name, **options):
    return _blocks.enter_context(distlock(name, **options)).token


def leave():
    _blocks.close()


def is_free(name, **options):
    try:
        distlock(name, wait=0, **options).acquire().release()
    except LockBusy:
        return False
    return True


def detach(*names, **options):
    lease = distlock(*names, **options).acquire()
    return lease.tokens, lease.detach(ttl=600)


def resume(handle):
    with distlock.resume(handle) as lease:
        return lease.tokens


def holders():
    return [{field: getattr(held, field) for field in HELD_FIELDS} for held in held_locks()]


def waiters(name):
    return [held.waiters for held in held_locks(name)]


def evict(name):
    return force_release(name)


def send(task, *args, **options):
    return getattr(tasks, task).apply_async(args, **options).id


def outcome(task_id):
    return tasks.app.AsyncResult(task_id).get(timeout=60)


def store_a_refusal():
    """In each form that a result backend may give it."""
    error = DuplicateTask("merging", "twin")
    return tasks.app.backend.prepare_exception(error, "json"), pickle.dumps(error)


def read_a_refusal(as_json, pickled):
    errors = tasks.app.backend.exception_to_python(as_json), pickle.loads(pickled)
    return [error.task_id for error in errors if isinstance(error, DuplicateTask)]


def leave_a_call_waiting():
    """The row that 0.2's worker stores, less the options that say nothing."""
    body = json.dumps([[7], {}, {"task_id": "left", "argsrepr": "(7,)", "kwargsrepr": "{}"}])
    apps.get_model("django_distlock", "WaitingCall").objects.create(
        **dict.fromkeys(["key", "task_id", "identity"], "left"),
        **dict.fromkeys(["line", "run"], "task:queueing:7"),
        task_name="queueing",
        limit=0,
        body=body.encode(),
        content_type="application/json",
        content_encoding="utf-8",
    )


def waiting_calls():
    call_command("distlock", "waiting", "--json", stdout=(output := io.StringIO()))
    return [
        (each["task_id"], each["call"], each["place"]) for each in json.loads(output.getvalue())
    ]
