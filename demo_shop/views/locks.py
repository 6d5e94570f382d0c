"""A lock that is held for a whole minute, so that there is something to see in the admin."""

import threading
import time
from contextlib import suppress

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from django_distlock import LockBusy, LockLost, distlock, held_locks

NAME = "stocktake"
SECONDS = 60
MAX_WAITERS = 5


@require_safe
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    holder = next((held for held in held_locks(NAME) if held.name == NAME), None)
    context = {"name": NAME, "holder": holder, "seconds": SECONDS}
    return TemplateResponse(request, "demo_shop/locks.html", context)


@require_POST
def hold(request: HttpRequest) -> HttpResponse:
    if any(held.name == NAME and held.waiters >= MAX_WAITERS for held in held_locks(NAME)):
        messages.warning(request, "The queue is long enough.")
    else:
        threading.Thread(target=_take_stock, name="stocktaker", daemon=True).start()
    return redirect("locks")


def _take_stock() -> None:
    lock = distlock(NAME, wait=SECONDS * (MAX_WAITERS + 1))
    with suppress(LockBusy, LockLost), lock as lease:
        for _ in range(SECONDS):
            time.sleep(1)
            lease.check()  # Long work should stop once it has been force-released.
