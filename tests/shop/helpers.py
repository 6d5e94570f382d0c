import threading
from concurrent.futures import ThreadPoolExecutor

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


def reference_in(path):
    return path.split("/")[2]
