import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from django_distlock import LockLost, distlock, force_release, held_locks
from tests.support.holders import TTL, is_free, pass_through, wait_for_waiters
from tests.support.waiting import PATIENCE, wait_until


def holder_of(name):
    (held,) = [held for held in held_locks(name) if held.name == name]
    return held


def await_renewal(name):
    """Wait until Redis shows a later end for the lease than it does now."""

    def end():
        held = holder_of(name)
        return held.held_for + held.expires_in

    before = end()
    wait_until(lambda: end() > before + 0.01)


def outlast(lease, seconds):
    """Let the time pass, and fail as soon as the lease is lost."""
    end = time.monotonic() + seconds
    wait_until(lambda: lease.lost or time.monotonic() > end)
    lease.check()


def take_async(name, **options):
    async def enter():
        async with distlock(name, **options) as lease:
            return lease.token

    return asyncio.run(enter())


def use_every_feature(name="café {1}"):
    with ThreadPoolExecutor() as threads:
        with distlock(name, ttl=TTL) as first:
            waiter = threads.submit(pass_through, name, wait=PATIENCE)
            wait_for_waiters(name, 1)
            assert not is_free(name)
            await_renewal(name)
        assert waiter.result()[0] > first.token

    handle = distlock(name).acquire().detach()
    with distlock.resume(handle) as resumed:
        assert holder_of(name).token == resumed.token
    with distlock(name, shared=True):
        assert is_free(name, shared=True)

    evicted = distlock(name).acquire()
    assert force_release(name)
    with pytest.raises(LockLost):
        evicted.release()
    assert take_async(name) > evicted.token
    assert held_locks() == []


def await_subscriber(*servers):
    wait_until(lambda: any(server.client.pubsub_channels("distlock:wake:*") for server in servers))


def certificates(folder, host="127.0.0.1"):
    """The options of a server that demands a client certificate, and those of its client."""
    authority, ca, pem = trustme.CA(), str(folder / "ca.pem"), str(folder / "both.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(pem)
    server = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca]
    return server, {"ssl_ca_certs": ca, "ssl_certfile": pem}


def hand_over(name="job"):
    """A quicker sign of life than `use_every_feature`: one lock passes to one waiter."""
    with ThreadPoolExecutor() as threads:
        with distlock(name) as first:
            waiter = threads.submit(pass_through, name, wait=PATIENCE)
            wait_for_waiters(name, 1)
        assert waiter.result()[0] > first.token
