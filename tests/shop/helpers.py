import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

EMAIL = {"email": "you@example.com"}


def at_once(calls):
    """Make the calls from as many threads, released together, and return their results."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def counters(stock):
    stock.refresh_from_db()
    return stock.available, stock.frozen, stock.used


def sql(statement, *parameters):
    """The shop's models are not in the test project."""
    with connection.cursor() as cursor:
        return cursor.execute(statement, parameters).fetchall()


def log_in(page, username, password, url=""):
    page.goto(f"{url}/admin/")
    page.get_by_label("Username").fill(username)
    page.locator("#id_password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("**/admin/")


def lock_of_cart(cookies):
    (signed,) = (cookies[name] for name in cookies if name.startswith("demo_shop_visitor"))
    return f"demo_shop.cart:{uuid.UUID(signed.partition(':')[0])}"


def reference_in(path):
    return path.split("/")[2]
