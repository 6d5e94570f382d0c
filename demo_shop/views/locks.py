"""Things to look at: a lock that is held for a minute, a backlog of calls, and a deadlock."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from demo_shop.tasks import write_report
from demo_shop.views.decorators import posted_from
from django_distlock import LockBusy, LockDeadlock, LockLost, LockUnavailable, distlock, held_locks

NAME = "stocktake"
SECONDS = 60
MAX_WAITERS = 5
REPORTS = 30


@require_safe
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    return _page(request)


def _page(request: HttpRequest, **context: object) -> HttpResponse:
    context |= {"name": NAME, "seconds": SECONDS, "reports": REPORTS}
    try:
        context["holder"] = next((held for held in held_locks(NAME) if held.name == NAME), None)
    except LockUnavailable:
        context["unavailable"] = True
    return TemplateResponse(request, "demo_shop/locks.html", context)


@posted_from("locks")
def hold(request: HttpRequest) -> HttpResponse:
    if any(held.name == NAME and held.waiters >= MAX_WAITERS for held in held_locks(NAME)):
        messages.warning(request, "The queue is long enough.")
    else:
        threading.Thread(target=_take_stock, name="stocktaker", daemon=True).start()
    return redirect("locks")


def _take_stock() -> None:
    lock = distlock(NAME, wait=SECONDS * (MAX_WAITERS + 1))
    with suppress(LockBusy, LockLost, LockUnavailable), lock as lease:
        for _ in range(SECONDS):
            time.sleep(1)
            lease.check()  # Long work should stop once it has been force-released.


@posted_from("locks")
def backlog(request: HttpRequest) -> HttpResponse:
    for number in range(1, REPORTS + 1):
        write_report.delay(number)  # A second click finds each of them queued already.
    messages.success(request, f"{REPORTS} reports are on their way, one at a time.")
    return redirect("locks")


@posted_from("locks")
def deadlock(request: HttpRequest) -> HttpResponse:
    visit = secrets.token_hex(2)  # So that visitors do not queue behind each other.
    till, safe = f"till:{visit}", f"safe:{visit}"
    both_ready, began = threading.Barrier(2, timeout=5), time.monotonic()

    def move_cash(source: str, target: str) -> LockDeadlock | None:
        with distlock(source):
            with suppress(threading.BrokenBarrierError):
                both_ready.wait()
            try:
                with distlock(target, wait=SECONDS):
                    return None
            except LockDeadlock as error:
                return error

    with ThreadPoolExecutor(2, "clerk") as clerks:
        errors = list(clerks.map(move_cash, (till, safe), (safe, till)))
    moves = zip(("till", "safe"), ("safe", "till"), errors, strict=True)
    return _page(request, moves=list(moves), took=time.monotonic() - began)
