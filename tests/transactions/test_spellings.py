"""Keys that the database compares loosely."""

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock import LockError, distlock, force_release, held_locks
from tests.project.models import Coupon, Seat
from tests.support.holders import is_free

pytestmark = pytest.mark.oldest

ON_MARIADB = pytest.mark.parametrize("database", ["mariadb"], indirect=True)


@pytest.fixture
def loose(database, monkeypatch):
    """`Coupon.code` ignores case: by default on MariaDB, and elsewhere by its collation."""
    if connection.vendor == "mysql":
        yield
        return
    with connection.schema_editor() as editor:
        if connection.vendor == "postgresql":
            editor.execute(
                'CREATE COLLATION IF NOT EXISTS "NOCASE"'
                " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
            )
        editor.delete_model(Coupon)
        monkeypatch.setattr(Coupon._meta.pk, "db_collation", "NOCASE")
        editor.create_model(Coupon)
    yield
    monkeypatch.undo()
    with connection.schema_editor() as editor:
        editor.delete_model(Coupon)
        editor.create_model(Coupon)


def test_every_spelling_gets_the_stored_ones_lock(loose):
    @distlock(key=lambda code: Coupon(pk=code), atomic=True)
    def redeem(code):
        return [held.name for held in held_locks()]

    Coupon.objects.create(code="Save10")
    assert redeem("SAVE10") == redeem("save10") == ["project.coupon:Save10"]
    distlock(Coupon(pk="SAVE10"), Coupon(pk="Save10"), wait=0).acquire().detach()
    assert not is_free("project.coupon:save10")
    assert force_release(Coupon(pk="save10"))


@ON_MARIADB
def test_composite_keys_spaces_accents_and_async_code(database):
    Seat.objects.create(hall="Café, left", place="A1")

    async def tokens():
        async with distlock(Seat(hall="cafe, LEFT", place="a1 ")) as lease:
            assert distlock(Seat(hall="Café, left", place="A1")).owned()
            return list(lease.tokens)

    assert async_to_sync(tokens)() == ["project.seat:Café\\, left,A1"]


@ON_MARIADB
def test_an_absent_row_can_be_created_but_not_under_another_spelling(database):
    with distlock(Coupon(pk="new"), atomic=True):
        Coupon.objects.create(code="new")
    with pytest.raises(LockError, match="another spelling"), distlock(Coupon(pk="b"), atomic=True):
        Coupon.objects.create(code="B")
    assert [each.pk for each in Coupon.objects.all()] == ["new"]
    with pytest.raises(LockError, match="not protected"), distlock(Coupon(pk="b")):
        Coupon.objects.create(code="B")
    assert held_locks() == []


@pytest.mark.parametrize("database", ["postgresql", "sqlite"], indirect=True)
def test_exact_keys_need_no_query(database):
    with CaptureQueriesContext(connection) as queries, distlock(Coupon(pk="a")):
        assert is_free(Coupon(pk="A"))
    assert len(queries) == 0
