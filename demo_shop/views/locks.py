"""A lock that is held for a whole minute, so that there is something to see in the admin."""

import threading
import time
from contextlib import suppress

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from demo_shop.views.decorators import posted_from
from django_distlock import LockBusy, LockLost, LockUnavailable, distlock, held_locks

NAME = "stocktake"
SECONDS = 60
MAX_WAITERS = 5


@require_safe
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    context: dict[str, object] = {"name": NAME, "seconds": SECONDS}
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
