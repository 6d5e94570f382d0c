"""More leases than a slow database renews at once, on a clock that its writes move."""

import pytest

from django_distlock import distlock


@pytest.fixture
def hold(clock, monkeypatch):
    """Takes leases, after which each row that the renewer writes takes that many seconds."""
    leases, session = [], clock.service.renewer._session
    run, recovers_at = session.run, clock.now() + 80

    def hold(count, write_time, **options):
        def slowly(operations, timeout):
            if clock.now() < recovers_at:  # Or an overloaded renewer would never rest.
                clock.jump(write_time * len(operations[0].leases))
            return run(operations, timeout)

        monkeypatch.setattr(session, "run", slowly)
        new = [distlock(f"name:{len(leases) + n}", **options).acquire() for n in range(count)]
        leases.extend(new)
        return new

    yield hold
    for lease in leases:
        for grant in lease._grants:
            grant.end()


def test_a_short_lease_does_not_wait_behind_many_long_ones(clock, hold):
    leases = hold(200, 0.025)
    clock.advance(9.5)
    leases += hold(1, 0.025, ttl=4)
    clock.advance(25)
    assert not any(lease.lost for lease in leases)


def test_only_the_excess_is_lost(clock, hold):
    """In the 20 s between their first renewal and their end, 160 can be written, in batches."""
    leases = hold(200, 0.125)
    clock.advance(80)
    assert sum(not lease.lost for lease in leases) >= 140


def test_the_stacks_of_many_holders_add_few_writes(clock, hold, monkeypatch):
    hold(400, 0, ttl=600)
    clock.advance(10)  # Each has been reported once.
    writes, write = [], clock.store._table._swap
    monkeypatch.setattr(clock.store._table, "_swap", lambda row: writes.append(row) or write(row))
    clock.advance(20)
    assert 0 < len(writes) <= 20 * 20
