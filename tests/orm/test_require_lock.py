import asyncio
import copy
import inspect
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core import serializers
from django.db import connection, models, transaction
from django.db.migrations.state import ProjectState
from django.db.models import F, Q
from django.db.models.signals import pre_save
from django.forms import modelform_factory
from django.test.utils import CaptureQueriesContext, isolate_apps

from django_distlock import LockError, LockLost, distlock, force_release
from django_distlock.orm import LockNotHeld, StaleInstance, require_lock
from tests.project.models import (
    Account,
    Article,
    LoggedWallet,
    Paragraph,
    Purse,
    Slot,
    Voucher,
    Wallet,
    WalletProxy,
)

pytestmark = pytest.mark.oldest

two_databases = pytest.mark.django_db(databases=["default", "other"])


@pytest.fixture
def wallet(db):
    return Wallet.objects.get(pk=Wallet.objects.create(balance=5).pk)


def balances(using="default"):
    return list(Wallet.objects.using(using).order_by("pk").values_list("balance", flat=True))


def deposit(wallet, **options):
    wallet.balance += 1
    wallet.save(**options)


def test_on_each_database_only_a_locked_and_fresh_write_is_stored(database):
    wallet = Wallet.objects.create(balance=5)
    with pytest.raises(LockNotHeld, match=r"distlock\(instance, atomic=True\)"):
        deposit(wallet)
    with distlock(wallet, atomic=True):
        with pytest.raises(StaleInstance, match=r"first read, every check.*repeat no check"):
            deposit(wallet)
        with pytest.raises(StaleInstance):
            Wallet(pk=wallet.pk, balance=99).save()
        deposit(Wallet.objects.get())
    with distlock(wallet, atomic=True, refresh=True):
        deposit(wallet)
        deposit(wallet)
    Wallet(pk=wallet.pk + 1, balance=1).save()
    assert balances() == [8, 1]


@pytest.mark.parametrize(
    "lock",
    [
        lambda wallet: distlock(wallet, refresh=True),
        lambda wallet: distlock("wallet", atomic=True),
        lambda wallet: distlock(Wallet(pk=wallet.pk + 1), atomic=True),
        lambda wallet: transaction.atomic(),
    ],
)
def test_a_weaker_or_another_lock_is_not_enough(wallet, lock):
    with lock(wallet):
        wallet.refresh_from_db()
        for write in (wallet.save, wallet.delete):
            with pytest.raises(LockNotHeld):
                write()
    assert balances() == [5]


def test_a_lock_that_is_only_kept_for_the_commit_is_not_enough(wallet):
    with transaction.atomic():
        with distlock(wallet, atomic=True, refresh=True):
            deposit(wallet)
        with pytest.raises(LockNotHeld):
            deposit(wallet)
        with distlock(wallet, atomic=True), pytest.raises(StaleInstance):
            deposit(wallet)
    assert balances() == [6]


def test_a_read_counts_from_the_outermost_fenced_block(wallet):
    with distlock(wallet, refresh=True), distlock(wallet, atomic=True):
        with pytest.raises(StaleInstance):
            wallet.save()
        wallet.refresh_from_db()
        with distlock(wallet, atomic=True):
            deposit(wallet)
        deposit(wallet)
    assert balances() == [7]


def test_a_partial_reload_does_not_make_an_instance_fresh(wallet):
    deferring = Wallet.objects.defer("balance").get()
    with distlock(wallet, atomic=True):
        wallet.refresh_from_db(fields=["owner"])
        for stale in (wallet, deferring):
            with pytest.raises(StaleInstance):
                deposit(stale)


def test_every_way_of_reading_counts(wallet):
    article = Article.objects.create()
    Paragraph.objects.create(article=article)
    with distlock(wallet, article, atomic=True):
        deposit(Wallet.objects.raw("SELECT * FROM project_wallet")[0])
        deposit(Wallet.objects.only("balance").get())
        deposit(copy.deepcopy(Wallet.objects.get()))
        Paragraph.objects.select_related("article").get().article.save()
        Wallet.objects.update_or_create(pk=wallet.pk, defaults={"balance": F("balance") + 1})
    assert balances() == [9]


def test_a_cached_instance_is_stale_and_needs_nothing_of_ours_to_load(wallet):
    with distlock(wallet, atomic=True, refresh=True):
        cached = pickle.dumps(wallet)
        with pytest.raises(StaleInstance):
            pickle.loads(cached).save()
    assert b"django_distlock" not in cached


def test_inserts_are_free(wallet):
    Wallet().save()
    Wallet.objects.bulk_create([Wallet()])
    Purse.objects.create(pk=100)
    Slot(day=1, hour=2).save()
    for key in (None, 200):  # The two ways to copy a row.
        wallet.pk = key
        wallet.save()
    with distlock(Wallet(pk=300), atomic=True):
        new = Wallet(pk=300)
        deposit(new)
        deposit(new)
    assert balances() == [5, 0, 0, 0, 5, 5, 2]


@pytest.mark.parametrize(
    "write",
    [
        lambda pk: Wallet(pk=pk).save(),
        lambda pk: Wallet(pk=str(pk)).save(force_update=True),
        lambda pk: Wallet(pk=pk).save(update_fields=["balance"]),
        lambda pk: Wallet(pk=pk).delete(),
        lambda pk: WalletProxy.objects.get().save(),
        lambda pk: Purse.objects.create(pk=pk),
        lambda pk: Purse(wallet_ptr_id=pk).save(),
        lambda pk: Voucher(code="new", wallet_id=pk).save(),
        lambda pk: Wallet.objects.update_or_create(pk=pk, defaults={"balance": 0}),
        lambda pk: Wallet.objects.filter(pk=pk).update(balance=F("balance") + 1),
        lambda pk: Wallet._base_manager.filter(pk__in=[pk]).delete(),
        lambda pk: Wallet.objects.bulk_update([Wallet(pk=pk)], ["balance"]),
        lambda pk: Account.objects.create().wallets.add(Wallet.objects.get()),
    ],
)
def test_no_unlocked_way_writes_the_row_or_breaks_the_transaction(wallet, write):
    with pytest.raises(LockNotHeld) as refusal:
        write(wallet.pk)
    assert pickle.loads(pickle.dumps(refusal.value)).name == f"project.wallet:{wallet.pk}"
    assert list(Wallet.objects.values_list("balance", "owner")) == [(5, None)]


def test_a_refusal_comes_before_signals_and_queries(wallet, django_assert_num_queries):
    def receive(**kwargs):
        raise AssertionError

    pre_save.connect(receive, Wallet)
    try:
        with django_assert_num_queries(0), pytest.raises(LockError):
            wallet.save()
    finally:
        pre_save.disconnect(receive, Wallet)


def test_proxies_and_children_share_the_parents_lock(db):
    purse, voucher = Purse.objects.create(), Voucher.objects.create(code="v")
    for child in (purse, voucher):
        rows = type(child).objects.filter(pk=child.pk)
        for write in (child.save, child.delete, rows.delete):
            with pytest.raises(LockNotHeld):
                write()
        with distlock(WalletProxy(pk=child.id), atomic=True):
            deposit(rows.get())
            rows.update(balance=F("balance") + 1)
    assert balances() == [2, 2]


def test_a_queryset_may_write_rows_that_it_names_and_that_are_locked(wallet):
    other, slot = Wallet.objects.create(), Slot.objects.create(day=1, hour=2)
    with distlock(wallet, slot, atomic=True):
        assert Wallet.objects.filter(balance=5, id=wallet.pk).update(balance=6) == 1
        both = Wallet.objects.filter(pk__in=[wallet.pk, other.pk])
        assert both.filter(pk=wallet.pk).update(balance=7) == 1
        with pytest.raises(LockNotHeld, match=f"wallet:{other.pk}"):
            both.update(balance=0)
        assert Slot.objects.filter(pk=(1, 2)).update(taken=True) == 1
        assert Slot.objects.filter(pk__in=[(1, 2)]).delete()[0] == 1
    assert Wallet.objects.none().update(balance=0) == 0
    assert Wallet.objects.filter(pk__in=[]).delete()[0] == 0
    assert balances() == [7, 0]


@pytest.mark.parametrize(
    "rows",
    [
        lambda pk: Wallet.objects.all(),
        lambda pk: Wallet.objects.exclude(pk=pk),
        lambda pk: Wallet.objects.filter(pk__gte=pk),
        lambda pk: Wallet.objects.filter(Q(pk=pk) | Q(balance=0)),
        lambda pk: Wallet.objects.filter(owner__wallets__pk=pk),
        lambda pk: Wallet.objects.filter(pk=F("balance")),
        lambda pk: Wallet.objects.filter(pk__in=[pk, F("balance")]),
        lambda pk: Wallet.objects.filter(pk__in=Wallet.objects.filter(pk=pk)),
    ],
)
def test_a_queryset_that_could_reach_other_rows_is_refused(wallet, rows):
    with distlock(wallet, atomic=True), pytest.raises(LockNotHeld, match="which rows"):
        rows(wallet.pk).update(balance=0)


def test_bulk_update_needs_fresh_instances(wallet):
    with distlock(wallet, atomic=True):
        with pytest.raises(StaleInstance):
            Wallet.objects.bulk_update([wallet], ["balance"])
        wallet.refresh_from_db()
        wallet.balance = 9
        assert Wallet.objects.bulk_update(objs=iter([wallet]), fields=["balance"]) == 1
    assert balances() == [9]


def test_an_upsert_is_refused(wallet):
    with pytest.raises(LockNotHeld, match="bulk_update"):
        Wallet.objects.bulk_create(
            [Wallet(pk=wallet.pk, balance=99)],
            update_conflicts=True,
            update_fields=["balance"],
            unique_fields=["pk"],
        )
    assert balances() == [wallet.balance]


def test_a_row_is_as_old_as_its_iterators_query(wallet):
    second, rows = Wallet.objects.create(), Wallet.objects.order_by("pk").iterator()
    next(rows)
    with distlock(second, atomic=True):
        with pytest.raises(StaleInstance):
            deposit(next(rows))
        deposit(next(Wallet.objects.filter(pk=second.pk).iterator()))


def test_cascades_fixtures_and_migrations_are_free(db):
    owner, article = Account.objects.create(), Article.objects.create()
    wallet = Wallet.objects.create(owner=owner, balance=5)
    Paragraph.objects.create(article=article)
    owner.delete()
    with distlock(article, atomic=True):
        article.delete()
    assert (Wallet.objects.get().owner, Paragraph.objects.count()) == (None, 0)

    fixture = serializers.serialize("json", [Wallet(pk=wallet.pk, balance=6)])
    next(serializers.deserialize("json", fixture)).save()
    historical = ProjectState.from_apps(Wallet._meta.apps).apps.get_model("project.Wallet")
    deposit(historical.objects.get())
    historical.objects.update(balance=F("balance") + 1)
    assert balances() == [8]


@two_databases
def test_the_lock_and_the_read_must_be_on_the_database_written_to():
    here, there = Wallet.objects.create(pk=1), Wallet.objects.using("other").create(pk=1)
    with distlock(there, atomic=True, using="default"), pytest.raises(LockNotHeld, match="'other'"):
        deposit(there)
    with distlock(there, atomic=True, using="other", refresh=True):
        deposit(there)
        here.refresh_from_db()  # As from a replica.
        with pytest.raises(StaleInstance):
            deposit(here, using="other")
    assert (balances(), balances("other")) == ([0], [1])


def test_other_threads_and_async_writes_do_not_share_the_lock(wallet):
    def locked():
        with distlock(wallet, atomic=True, refresh=True):
            deposit(wallet)

    async def main():
        async with distlock(wallet, refresh=True):
            with pytest.raises(LockNotHeld, match="synchronous"):
                await wallet.asave()
        await sync_to_async(locked)()

    with ThreadPoolExecutor() as pool:
        with distlock(wallet, atomic=True, refresh=True), pytest.raises(LockNotHeld):
            pool.submit(wallet.save).result()
        with require_lock.suspended(), pytest.raises(LockNotHeld):
            pool.submit(wallet.save).result()
    async_to_sync(main)()
    assert balances() == [6]


def test_a_lost_lease_is_reported_as_lost(wallet):
    @distlock("{wallet}", atomic=True, refresh=True)
    def work(wallet):
        force_release(wallet)
        deposit(wallet)

    with pytest.raises(LockLost):
        work(wallet)
    assert balances() == [5]


def test_a_tenants_lock_and_a_shared_one_both_count(wallet, settings):
    settings.DISTLOCK = getattr(settings, "DISTLOCK", {}) | {"SCOPE": lambda: "acme"}
    for scoped in (True, False):
        with distlock(wallet, atomic=True, refresh=True, scoped=scoped):
            deposit(wallet)
    assert balances() == [7]


def test_suspended_lifts_it_for_the_block(wallet):
    with require_lock.suspended():
        deposit(wallet)
        Wallet.objects.update(balance=F("balance") + 1)
    with pytest.raises(LockNotHeld):
        wallet.save()
    assert balances() == [7]


def test_log_lets_each_write_through_and_names_its_caller(wallet, caplog):
    logged = LoggedWallet.objects.get()
    LoggedWallet(pk=100).save()
    deposit(logged)
    with distlock(logged, atomic=True):
        deposit(logged)
    LoggedWallet.objects.bulk_update([logged], ["balance"])
    LoggedWallet(pk=100).delete()
    assert balances() == [7]
    kinds = [record.getMessage().partition(":")[0] for record in caplog.records]
    assert kinds == ["LockNotHeld", "StaleInstance", "LockNotHeld", "LockNotHeld"]
    assert all(__file__ in record.stack_info for record in caplog.records)


def test_log_has_one_record_for_each_call_site(wallet, caplog, monkeypatch):
    def save(self, **options):
        Wallet.save(self, **options)

    monkeypatch.setattr(LoggedWallet, "save", save)
    logged = LoggedWallet.objects.get()
    form = modelform_factory(LoggedWallet, fields=["balance"])({"balance": 1}, instance=logged)

    async def save_async():
        await logged.asave()

    first = inspect.currentframe().f_lineno
    for _ in range(50):
        logged.save()
        form.save()
        LoggedWallet.objects.update(balance=0)
        async_to_sync(save_async)()
    sites = [(each.pathname, each.lineno - first) for each in caplog.records]
    assert sites == [(__file__, 2), (__file__, 3), (__file__, 4), (__file__, -2)]
    fields = {(each.model, each.kind) for each in caplog.records}
    assert fields == {("project.loggedwallet", "LockNotHeld")}
    assert f"{__file__}:{first + 2}" in caplog.records[0].getMessage()


@pytest.mark.oldest
def test_log_names_an_async_site_whose_loop_is_slow_to_await(wallet, caplog, monkeypatch):
    submit = asyncio.BaseEventLoop.run_in_executor

    def submit_and_linger(*args):
        future = submit(*args)
        time.sleep(0.1)  # The write gets ahead, as on a busy machine.
        return future

    async def save():
        await logged.asave()

    logged = LoggedWallet.objects.get()
    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", submit_and_linger)
    async_to_sync(save)()
    assert [each.lineno for each in caplog.records] == [save.__code__.co_firstlineno + 1]


def test_it_adds_no_query(db):
    def count_queries(model):
        row = model.objects.create()
        with CaptureQueriesContext(connection) as queries:
            with distlock(row, atomic=True, refresh=True):
                row.save()
                model.objects.filter(pk=row.pk).update(balance=1)
                model.objects.bulk_update([row], ["balance"])
            model(pk=row.pk + 1).save()
        return len(queries)

    assert count_queries(Wallet) == count_queries(Account)


@isolate_apps("tests.project")
def test_a_models_own_methods_and_its_childs_other_bases_still_run(wallet):
    calls = []

    @require_lock
    class Base(models.Model):
        class Meta:
            abstract = True
            app_label = "project"

        @classmethod
        def from_db(cls, *args, **kwargs):
            calls.append(cls.__name__)
            return super().from_db(*args, **kwargs)

    class Mixin(models.Model):
        class Meta:
            abstract = True
            app_label = "project"

        def refresh_from_db(self, *args, **kwargs):
            calls.append("refresh")
            super().refresh_from_db(*args, **kwargs)

    class Own(Base, Mixin):  # noqa: DJ008
        class Meta:
            app_label = "project"
            db_table = Wallet._meta.db_table

    own = Own.objects.get()
    own.refresh_from_db()
    assert calls == ["Own", "refresh", "Own"]
    with pytest.raises(LockNotHeld):
        own.save()


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="model class"):
        require_lock(Wallet())
    with pytest.raises(ValueError, match='"raise" or "log"'):
        require_lock(Wallet, on_violation="warn")
