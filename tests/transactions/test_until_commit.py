"""A plain lock is kept until the transaction ends, and guards its commit."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest
from django.db import DatabaseError, Error, connection, connections, transaction
from django.db.backends.signals import connection_created
from django.http import HttpResponse
from django.test import Client, override_settings
from django.test.utils import CaptureQueriesContext
from django.urls import path

from django_distlock import LockError, LockLost, distlock, force_release
from django_distlock._leases import confirming
from django_distlock.middleware import LockErrorMiddleware
from django_distlock.signals import lock_lost, lock_released
from tests.project.models import Account, Transfer
from tests.support.holders import is_free, wait_for_waiters
from tests.support.lines import following_lines
from tests.support.processes import hear, tell
from tests.support.proxy import Proxy
from tests.transactions.steps import ON_ONE, ON_SERVERS, balance, kill_connection, loss_from, store

pytestmark = pytest.mark.oldest


@distlock("account", wait=None)
def add_one(request):
    store(balance() + 1)
    if "lose" in request.GET:
        force_release("account")
    return HttpResponse()


urlpatterns = [path("add", add_one)]


def request_with_slow_commit():
    connection.settings_dict["ATOMIC_REQUESTS"] = True
    commit = connection._commit

    def slow_commit():
        tell("committing")
        hear()
        commit()

    connection._commit = slow_commit
    with override_settings(ROOT_URLCONF=__name__):
        return Client().get("/add").status_code


def test_two_requests_with_a_slow_commit_both_count(account, spawn):
    first = spawn(request_with_slow_commit)
    first.hear()
    second = spawn(request_with_slow_commit)
    if connection.vendor != "sqlite":  # There the second waits for BEGIN IMMEDIATE.
        wait_for_waiters("account", 1)
    assert not is_free("account")
    first.tell()
    second.tell()
    second.hear()
    assert (first.result(), second.result(), balance()) == (200, 200, 2)


def test_a_request_that_lost_its_lock_is_rolled_back_and_answered_409(account, client, settings):
    settings.ROOT_URLCONF = __name__
    connection.settings_dict["ATOMIC_REQUESTS"] = True
    assert client.get("/add?lose").status_code == 409
    assert balance() == 0


def test_it_is_kept_for_the_outermost_block_and_freed_before_callbacks(account):
    seen = []
    with transaction.atomic():
        transaction.on_commit(lambda: seen.append(is_free("account")))
        with suppress(KeyError), transaction.atomic(), distlock("account") as first:
            raise KeyError
        assert not is_free("account")
        assert distlock("account").owned()
        with distlock("account", wait=0) as again:
            assert again.token == first.token
        assert not is_free("account")
    assert seen == [True]


def raise_an_error():
    raise DatabaseError


def fail_the_commit():
    if connection.vendor == "mysql":  # It has no deferred constraints.
        connection._commit = raise_an_error
    else:
        Transfer.objects.create(id=uuid.uuid4(), source_id=999, target_id=999, amount=1)


@pytest.mark.parametrize(
    "ending", [raise_an_error, lambda: transaction.set_rollback(True), fail_the_commit]
)
def test_it_is_freed_by_a_rollback(account, ending):
    with suppress(DatabaseError), transaction.atomic():
        with distlock("account"):
            store(1)
        assert not is_free("account")
        ending()
    assert is_free("account")
    assert balance() == 0


def test_it_is_freed_when_the_connection_is_closed(account):
    with transaction.atomic():
        with distlock("account"):
            store(1)
        connection.close()
        assert is_free("account")
    assert balance() == 0


@ON_SERVERS
def test_it_is_freed_when_the_connection_is_killed(account):
    def work():
        with transaction.atomic():
            with distlock("account"):
                store(1)
            kill_connection()

    with pytest.raises(Error):
        work()
    assert is_free("account")
    assert balance() == 0


@pytest.mark.parametrize(("ending", "stored"), [("commit", 1), ("rollback", 0), ("close", 0)])
def test_with_autocommit_off(account, ending, stored):
    with distlock("account"):
        connection.close()
    transaction.set_autocommit(False)
    with distlock("account"):
        store(1)
    assert not is_free("account")
    getattr(connection, ending)()
    assert is_free("account")
    assert balance() == stored


@pytest.mark.parametrize("database", ["sqlite", "mariadb"], indirect=True)
def test_turning_autocommit_on_is_a_commit_too(account):
    transaction.set_autocommit(False)
    with distlock("account"):
        store(1)
    force_release("account")
    assert loss_from(lambda: transaction.set_autocommit(True)).rolled_back
    assert balance() == 0


@ON_ONE
def test_it_is_kept_for_every_database(account, other_database):
    with transaction.atomic("other"):
        with transaction.atomic(), distlock("account"):
            pass
        assert not is_free("account")
    assert is_free("account")


@ON_ONE
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"until_commit": False}, False),
        ({"shared": True}, True),
        ({"limit": 2}, False),
        ({"limit": 1}, True),
        ({"shared": True, "until_commit": False}, False),
        ({"limit": 2, "until_commit": True}, True),
    ],
    ids=str,
)
def test_who_is_kept(database, options, kept):
    with transaction.atomic():
        with distlock("account", **options):
            pass
        distlock("by hand").acquire().release()
        assert (is_free("account"), is_free("by hand")) == (not kept, True)
    assert is_free("account")


def test_a_lease_lost_before_a_commit_inside_the_block_rolls_back(account):
    def work():
        with distlock("account"):
            seen = balance()
            with transaction.atomic():
                transaction.on_commit(lambda: pytest.fail("committed"))
                store(seen + 1)
                force_release("account")

    assert loss_from(work).rolled_back
    assert balance() == 0


def test_a_lease_lost_before_a_commit_after_the_block_rolls_back(account):
    def work():
        with transaction.atomic():
            with distlock("account"):
                store(1)
            force_release("account")

    assert loss_from(work).rolled_back
    assert balance() == 0


def test_swallowing_the_loss_does_not_save_the_transaction(account, clock):
    def work():
        with transaction.atomic(), suppress(LockLost), distlock("account"):
            store(1)
            clock.jump(30)

    assert loss_from(work).rolled_back
    assert balance() == 0


def test_a_lease_lost_after_the_commit_is_not_rolled_back(account):
    def work():
        with distlock("account"):
            with transaction.atomic():
                store(1)
            force_release("account")

    assert not loss_from(work).rolled_back
    assert balance() == 1


@pytest.mark.parametrize("earlier", [store, transaction.atomic(store)], ids=["auto", "atomic"])
def test_earlier_committed_work_is_never_called_rolled_back(account, earlier):
    def work():
        with distlock("account"):
            earlier(1)
            with transaction.atomic():
                store(2)
                force_release("account")

    assert not loss_from(work).rolled_back
    assert balance() == 1


@ON_ONE
def test_a_commit_on_one_of_two_databases_is_not_called_rolled_back(account, other_database):
    def work():
        with transaction.atomic("other"):
            with transaction.atomic(), distlock("account"):
                store(1)
                Account.objects.using("other").create()
            force_release("account")

    assert not loss_from(work).rolled_back
    assert (balance(), Account.objects.using("other").count()) == (1, 0)


@ON_ONE
def test_work_that_may_still_commit_is_not_called_rolled_back(account):
    def work():
        with distlock("account", until_commit=False):
            store(1)
            force_release("account")

    with transaction.atomic():
        assert not loss_from(work).rolled_back
    assert balance() == 1


def test_an_interrupt_during_the_check_commits_nothing(account, monkeypatch):
    def interrupt(grants):
        raise KeyboardInterrupt

    monkeypatch.setattr(confirming, "confirm", interrupt)
    with pytest.raises(KeyboardInterrupt), distlock("account"), transaction.atomic():
        store(1)
    assert balance() == 0


@ON_ONE
def test_with_redis_silent_the_deadline_decides(account, redis, settings, start):
    proxy = start(Proxy(redis.port))
    settings.CACHES = redis.caches(proxy.url, SOCKET_TIMEOUT=0.2)
    with distlock("account"), transaction.atomic():
        store(1)
        proxy.silent = True
    assert balance() == 1


def commit_without_locks():
    with transaction.atomic():
        store(1)
    return "commit" in vars(connections["default"]), connection.execute_wrappers


@ON_ONE
def test_code_that_takes_no_lock_pays_nothing(account, spawn, redis):
    assert spawn(commit_without_locks).result() == (False, [])
    with distlock("account"):
        pass
    redis.client.config_resetstat()
    with CaptureQueriesContext(connection) as queries:
        commit_without_locks()
    assert [query["sql"].split()[0] for query in queries] == ["BEGIN", "UPDATE", "COMMIT"]
    assert "cmdstat_evalsha" not in redis.client.info("commandstats")


@pytest.mark.parametrize("lose", [False, True], ids=["released", "lost"])
def test_a_receiver_may_use_the_database(account, lose):
    def audit(**details):
        with suppress(KeyError), transaction.atomic():
            raise KeyError
        Account.objects.create(balance=99)

    called, signal = [], lock_lost if lose else lock_released
    signal.connect(audit)
    with pytest.raises(LockLost) if lose else nullcontext(), transaction.atomic():
        with distlock("account"):
            transaction.on_commit(lambda: called.append(True))
        if lose:
            force_release("account")
    signal.disconnect(audit)
    assert (bool(called), transaction.get_autocommit()) == (not lose, True)
    assert Account.objects.filter(balance=99).count() == 1


def lose_a_nested_lock():
    with distlock("inner", atomic=True):
        force_release("inner")


def meet_a_busy_lock():
    distlock("inner", renew=False).acquire()
    distlock("inner", wait=0).acquire()


@ON_ONE
@pytest.mark.parametrize("trouble", [lose_a_nested_lock, meet_a_busy_lock])
@pytest.mark.parametrize("atomic", [False, True])
def test_no_retry_is_invited_after_an_outer_block_has_committed(account, rf, trouble, atomic):
    def work():
        with distlock("outer", atomic=atomic):
            store(1)
            transaction.on_commit(trouble)

    with pytest.raises(LockError) as caught:
        work()
    response = LockErrorMiddleware(print).process_exception(rf.post("/"), caught.value)
    assert balance() == 1
    if trouble is meet_a_busy_lock:
        assert (response.status_code, response.get("Retry-After")) == (409, None)
        assert b"partly_done" in response.content
    else:
        assert (response, caught.value.rolled_back) == (None, False)


@ON_ONE
def test_a_blocks_lease_is_not_ended_by_hand_under_those_who_rely_on_it(database):
    with distlock("account"), distlock("account") as inner:
        for end in (inner.release, inner.detach):
            with pytest.raises(LockError, match="relies on"):
                end()
    with transaction.atomic(), distlock("account") as lease:
        with pytest.raises(LockError, match="until the commit"):
            lease.release()
        assert not is_free("account")
    with distlock("account") as lease:
        lease.release()
        assert is_free("account")


def keep_in_a_thread_that_connected_unseen():
    """As when the package is first imported by a request, in a threaded server."""
    connection_created.receivers.clear()

    def work():
        with transaction.atomic():
            with distlock("account"):
                pass
            kept = not is_free("account")
        return kept, is_free("account")

    with distlock("first"), ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@ON_ONE
def test_a_connection_older_than_the_package_keeps_its_locks(database, spawn):
    assert spawn(keep_in_a_thread_that_connected_unseen).result() == (True, True)


@ON_ONE
def test_a_copy_in_autocommit_is_not_called_rolled_back(database):
    def load():
        with distlock("import"):
            with (
                connection.cursor() as cursor,
                cursor.copy("COPY project_account (balance) FROM STDIN") as copy,
            ):
                copy.write_row([5])
            with transaction.atomic():
                store(6)
                force_release("import")

    assert not loss_from(load).rolled_back
    assert balance() == 5


@ON_ONE
def test_an_autocommit_write_takes_the_same_steps_under_any_number_of_names(account, clock):
    def steps_under(count):
        lines = []

        def trace(frame, event, argument):
            if "django_distlock" in frame.f_code.co_filename:
                lines.append(frame.f_lineno)
            return trace

        with distlock(f"row:{number}" for number in range(count)), following_lines(trace):
            store(1)
        return len(lines)

    assert steps_under(1) == steps_under(200) > 0
