"""``rate``. Where time matters, the window is an hour or the clock is stepped."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.http import HttpResponse

from django_distlock import LockBusy, distlock, force_release, held_locks
from django_distlock._leases.io import IO
from django_distlock.middleware import LockErrorMiddleware
from django_distlock.signals import lock_acquired, lock_busy, lock_released
from django_distlock.testing import fake_locks
from tests.support.clock import stepped_clock
from tests.support.waiting import wait_until


@pytest.fixture
def clock():
    with stepped_clock() as clock:
        yield clock


def enters(name="api", rate="2/h", **options):
    with distlock(name, rate=rate, **options).attempt() as lease:
        return lease is not None


@pytest.mark.every_store
def test_an_entry_counts_whatever_its_body_does(redis):
    with suppress(KeyError), distlock("api", rate="2/h"):
        raise KeyError
    assert [enters(), enters()] == [True, False]
    with (
        pytest.raises(LockBusy, match="over its rate of 2/h") as refusal,
        distlock("api", rate="2/h"),
    ):
        pass
    assert 3500 < refusal.value.retry_after <= 3601


@pytest.mark.every_store
def test_a_rate_is_no_hold_and_has_a_namespace_for_each_window(redis):
    with distlock("api"), distlock("api", rate="3/d"), distlock("api", rate="2/h"):
        assert [enters(), enters(), enters(rate="3/d"), enters("other")] == [
            True,
            False,
            True,
            True,
        ]


@pytest.mark.every_store
def test_it_is_one_record_and_a_force_release_empties_its_window(redis):
    assert [enters(), enters(), enters()] == [True, True, False]
    (held,) = held_locks()
    assert (held.name, held.rate) == ("rate:3600s:api", "2/h")
    assert force_release(held.name, held.token)
    assert [enters(), enters(), enters()] == [True, True, False]


@pytest.mark.every_store
def test_each_scope_has_its_own(redis, settings):
    scope = ["acme"]
    settings.DISTLOCK = getattr(settings, "DISTLOCK", {}) | {"SCOPE": lambda: scope[0]}
    assert [enters(rate="1/h"), enters(rate="1/h"), enters(rate="1/h", scoped=False)] == [1, 0, 1]
    scope[0] = "globex"
    assert [enters(rate="1/h"), enters(rate="1/h", scoped=False)] == [True, False]


@pytest.mark.every_store
def test_threads_and_tasks_wait_for_room(redis):
    lock, began = distlock("api", rate="3/0.2s", wait=None), time.monotonic()

    @lock
    def call(_):
        return time.monotonic()

    @lock
    async def acall():
        return time.monotonic()

    async def calls():
        return await asyncio.gather(*(acall() for _ in range(6)))

    with ThreadPoolExecutor(6) as threads:
        times = threads.map(call, range(6))
        times = sorted([*asyncio.run(calls()), *times])
    assert all(each - began >= n // 3 * 0.2 for n, each in enumerate(times))


def test_waiters_enter_in_arrival_order(clock):
    def enter(number):
        with distlock("api", rate="1/m", wait=None):
            order.append(number)

    order = []
    enter(0)
    with ThreadPoolExecutor(3) as threads:
        for number in (1, 2, 3):
            asleep = len(clock._sleepers)
            threads.submit(enter, number)
            wait_until(lambda asleep=asleep: len(clock._sleepers) > asleep)
        while len(order) < 4:
            wait_until(
                lambda: (
                    sum(due > clock.now() for due in clock._sleepers.copy().values())
                    >= 4 - len(order)
                )
            )
            clock.jump(1)
            assert len(order) == 4 or not enters(rate="1/m")
    assert order == [0, 1, 2, 3]


def test_one_that_hears_late_counts_from_when_it_goes_on(clock, monkeypatch):
    def ask_and_pause(io, client, operation):
        monkeypatch.undo()

        async def answer():
            reply = await io.ask(client, operation)
            clock.jump(50)
            return reply

        return answer()

    monkeypatch.setattr(IO, "ask", ask_and_pause)
    assert enters(rate="2/m")
    clock.jump(30)
    assert [enters(rate="2/m"), enters(rate="2/m")] == [True, False]


@pytest.mark.every_store
def test_signals_and_on_busy(redis):
    heard = []

    def hear(signal, name, kind, **kwargs):
        heard.append((signal, name, kind))

    signals = [lock_acquired, lock_released, lock_busy]
    call = distlock("api:{key}", rate="1/h", on_busy=lambda key: "busy")(lambda key: "done")
    for signal in signals:
        signal.connect(hear)
    assert [call(7), call(7)] == ["done", "busy"]
    for signal in signals:
        signal.disconnect(hear)
    assert heard == [(signal, "api:7", "rate") for signal in signals]


def test_the_middleware_answers_429(rf):
    middleware = LockErrorMiddleware(lambda request: HttpResponse())
    rate = distlock("api", rate="1/h")
    with fake_locks() as locks, pytest.raises(LockBusy) as refusal, rate, rate:
        pass
    locks.assert_locked("api")
    response = middleware.process_exception(rf.post("/"), refusal.value)
    assert (response.status_code, 3500 < int(response["Retry-After"]) <= 3601) == (429, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"rate": bad}, 'such as "10/s"') for bad in ("", "10", "10/w", "1.5/s", "-1/s", 10)),
        ({"rate": "0/s"}, "from 1 to 10,000"),
        ({"rate": "10001/d"}, "from 1 to 10,000"),
        ({"rate": "1/0s"}, "window must be"),
        *(({"rate": "1/s", name: True}, f"no {name}=") for name in ("shared", "atomic", "refresh")),
        *(({"rate": "1/s", name: 1}, f"no {name}=") for name in ("limit", "cooldown", "ttl")),
    ],
)
def test_bad_options_fail_at_definition(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        distlock("api", **options)


@pytest.mark.every_store
def test_it_cannot_be_held(redis):
    lock = distlock("api", rate="1/s")
    for misuse in (lock.acquire, lock.locked, lock.owned):
        with pytest.raises(TypeError, match="never held"):
            misuse()
    with pytest.raises(TypeError, match="one name"), distlock("a", "b", rate="1/s"):
        pass
