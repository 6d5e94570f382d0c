import uuid

import pytest
from django.db import connection

from django_distlock.inventory import ledger
from tests.shop.demo import running_demo
from tests.support.databases import use_database


@pytest.fixture(scope="session")
def demo(start_for_session):
    """The real demo, on SQLite and its private Redis. Tests share it."""
    return start_for_session(running_demo())


@pytest.fixture
def backstage(demo, settings, django_db_blocker):
    """Point this process, and its children, at the demo's database and locks."""
    backend = "django_redis.cache.RedisCache"
    settings.CACHES = {"default": {"BACKEND": backend, "LOCATION": demo.redis_url}}
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(demo.folder / "db.sqlite3"),
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30},
    }
    with django_db_blocker.unblock(), use_database(database):
        yield


@pytest.fixture
def new_product(backstage):
    """Put a product at $2.50 on the shelf, and return its stock."""

    def create(quantity, name="Test item"):
        stock = ledger.restock(f"TEST-{uuid.uuid4().hex}", quantity)
        with connection.cursor() as cursor:  # The shop's models are not in the test project.
            cursor.execute(
                "INSERT INTO demo_shop_product (sku, name, description, price, picture, stock_id)"
                " VALUES (%s, %s, '', 2.5, 'parcel', %s)",
                [stock.sku, name, stock.pk],
            )
        return stock

    return create


@pytest.fixture
def page(browser, demo):
    """It may load nothing from elsewhere, and its scripts may not fail."""
    problems = []

    def note_outsider(request):
        if not request.url.startswith(demo.url):
            problems.append(request.url)

    with browser.new_context(base_url=demo.url) as context:
        context.on("request", note_outsider)
        context.on("weberror", lambda event: problems.append(event.error))
        yield context.new_page()
    assert problems == []


@pytest.fixture
def shopper(demo):
    with demo.shopper() as visitor:
        yield visitor
