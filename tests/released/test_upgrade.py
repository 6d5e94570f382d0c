"""What the released version stored opens whole, and it goes on working after `migrate`."""

import pytest

from tests.support.servers import DATABASE_SERVERS


@pytest.mark.parametrize("kind", DATABASE_SERVERS)
def test_the_tables_survive(deploy, kind):
    with deploy(kind) as both:
        old, new = both.old, both.new
        old.migrate()
        old.trade()
        old.add(atomic=True)
        columns = old.columns()
        rows, books = old.rows(columns), old.books()
        assert "django_distlock_fence" in rows
        assert all(rows.values())
        assert set(books["orders"].values()) == {
            *("frozen", "deducted", "unfrozen", "refunded", "expired")
        }

        new.migrate()

        assert new.rows(columns) == rows
        assert new.books() == old.books() == books
        assert not new.step("restock", "Müg ", 100, store="Leeds", reference="delivery-1")
        assert not new.step("deduct", "paid")
        assert not new.step("refund", "part refunded", mugs=1, reference="return-1")
        assert new.step("deduct", "frozen")
        assert new.step("refund", "part refunded")

        for name, (first, second) in {"a": (old, new), "b": (new, old)}.items():
            assert first.step("restock", "Müg ", 1, store="Leeds", reference=name)
            assert first.step("freeze", name, mugs=2)
            assert not second.step("freeze", name, mugs=2)
            assert second.step("deduct", name)
            assert first.step("refund", name, mugs=1, reference="return-2")
            first.add(atomic=True)
        assert new.books() == old.books()
        assert new.books()["drift"] == 0
        assert new.books()["stock"][0] == ("Müg ", "Leeds", None, 99, 93, 0, 6)
        assert new.total() == 3
