"""Getting a lease: asking, queueing, and taking a hand-off."""

import asyncio
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from django_distlock._leases.actors import running_loop
from django_distlock._leases.diagnostics.long_waits import LONG_WAIT
from django_distlock._leases.grant import Grant, Terms, ending
from django_distlock._leases.io import IO
from django_distlock._leases.releasing import abandon
from django_distlock._leases.service import Service
from django_distlock._leases.waiting_room import Waiter
from django_distlock._stores.base import Handoff, NotDurable
from django_distlock._stores.operations import Acquire, Address, Busy, Operation
from django_distlock._stores.records import Holder
from django_distlock.exceptions import LockBusy, LockDeadlock, LockUnavailable
from django_distlock.signals import lock_acquired, lock_busy, logger

_SLOW_GRANTS = 3


class Refused(Exception):
    """The reply to an operation that was sent ``instead`` of queueing was no token."""

    def __init__(self, reply: Any) -> None:
        self.reply = reply


async def acquire(
    io: IO,
    service: Service,
    name: str,
    terms: Terms,
    give_up_at: float = 0,
    instead: Callable[[str], Operation] | None = None,
) -> Grant:
    """Queue for the name, or ask for it with the operation that ``instead`` makes for an owner."""
    client = service.client
    owner, asked = client.new_owner(), client.clock.now()
    grant, trace = None, service.begin_trace(name, terms)
    waiter = Waiter(name, terms, give_up_at, io.mailbox(client.clock))
    try:
        token, started = await _win(io, service, owner, waiter, instead)
        grant = Grant(client, name, owner, terms, token, started)
        service.renewer.add(grant)
        if trace:
            grant.trace = trace
            trace.hold(token)
        if lock_acquired.has_audience():
            waited = client.clock.now() - asked
            await io.run(partial(lock_acquired.announce, **grant.details(), waited=waited))
        return grant
    except Refused:
        if trace:
            trace.end("busy")
        raise
    except LockBusy as error:
        if trace:
            trace.fail(error)
        if lock_busy.has_audience():
            details = {"name": name, "label": terms.label, "kind": terms.description.kind}
            await io.run(partial(lock_busy.announce, **details, waited=client.clock.now() - asked))
        raise
    except BaseException as error:
        if grant:
            grant.end()
        has_left = await abandon(io, client, [ending(name, owner, terms.fallback)], error)
        if not has_left and waiter.seen_queued > -inf:
            service.waiting_room.see_off(owner, waiter)
        if trace:
            trace.fail(error)
        raise


async def _win(
    io: IO,
    service: Service,
    owner: str,
    waiter: Waiter,
    instead: Callable[[str], Operation] | None,
) -> tuple[int, float]:
    """Return the token, and a time no later than the start of its lease."""
    name, terms, give_up_at = waiter.name, waiter.terms, waiter.give_up_at
    clock, room, lease = service.client.clock, service.waiting_room, terms.first_lease
    asked, slow_grants = clock.now(), 0
    waited_for: Holder | None = None  # The holder when it joined the queue.
    obstacle: LockBusy | None = None  # Why waiting is of no use. One last try leaves the queue.
    room.waiters[owner] = waiter  # Before asking, as a hand-off can arrive ahead of the reply.
    try:
        while True:
            sent = clock.now()
            address = room.address() if sent < give_up_at and not obstacle else None
            request = Acquire(name, owner, lease, terms.limit, terms.description, address)
            (reply,) = await io.execute(service.client, [instead(owner) if instead else request])

            if isinstance(reply, int):
                if clock.now() - sent < lease / 2:
                    return reply, sent
                slow_grants += 1  # Asking again restarts the lease.
                if slow_grants == _SLOW_GRANTS:
                    title = service.client.store.title
                    raise LockUnavailable(f"{title} answers too slowly for a lease of {lease:g} s.")
                continue
            if isinstance(reply, LockUnavailable):
                if not (address and waited_for) or isinstance(reply, NotDurable):
                    raise reply
                # Otherwise perhaps a failover. The next check-in that gets through will wake us.
            elif instead:
                raise Refused(reply)
            elif not reply.has_queued:
                if isinstance(obstacle, LockDeadlock):
                    logger.warning("%s", obstacle)  # on_busy or a retry may swallow the error.
                raise obstacle or LockBusy(name, reply.holder.describe_hold())
            else:
                waiter.seen_queued = sent
                if io.blocking and (obstacle := _blocked_task(service, name, terms)):
                    continue

            if not waited_for:
                service.watcher.watch_wait(waiter)
                waited_for = reply.holder
            room.keep_place(waiter, reply.next_end if isinstance(reply, Busy) else inf)
            handoff: Handoff | LockDeadlock | None = await waiter.mailbox.take(give_up_at)
            if isinstance(handoff, LockDeadlock):
                obstacle = handoff
            elif handoff and _is_whole_lease(handoff, address) and isinstance(reply, Busy):
                # The lease began at the grant, however late we hear of it.
                now, queued_for = clock.now(), (handoff.granted_at - reply.asked_at) / 1e6
                started = sent + queued_for
                # The store's clock may have jumped. Ours bounds the grant, and must agree.
                if sent <= started <= now < min(started, waiter.seen_queued) + lease / 3:
                    return handoff.token, started
    finally:
        room.waiters.pop(owner, None)
        obstacle = handoff = None  # Or the error's traceback would refer back to it.
        if waited_for and (waited := clock.now() - asked) > LONG_WAIT:
            service.long_waits.note(name, terms.label, waited, waited_for)


def _is_whole_lease(handoff: Handoff, address: Address | None) -> bool:
    return bool(address and address.direct) and not handoff.is_offer


def _blocked_task(service: Service, name: str, terms: Terms) -> LockBusy | None:
    """An error, if the tasks in the way cannot run while this thread waits for them."""
    if not (loop := running_loop()):
        return None
    grants = [
        each.terms for each in service.renewer.grants() if each.name == name and each.terms.renew
    ]
    queue = [
        each.terms for each in service.waiting_room.waiters.copy().values() if each.name == name
    ]
    kinds = [
        theirs.description.kind
        for theirs in grants + queue
        if isinstance(task := theirs.actor(), asyncio.Task)
        and not (theirs.blocking or task.done())
        and task.get_loop() is loop
    ]
    if len(kinds) >= (terms.limit or inf) or set(kinds) - {terms.description.kind}:
        holder = "a task of this event loop, which waiting here would block; use async with"
        return LockBusy(name, holder)
    return None
