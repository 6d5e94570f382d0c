"""What the shop sells."""

from demo_shop.models import Product
from django_distlock.inventory import ledger

# SKU, name, description, price, opening stock
_PRODUCTS = [
    ("MUG", "Stoneware mug", "Holds 350 ml until you release it.", "14.00", 100),
    ("PADLOCK", "Brass padlock", "One holder at a time.", "22.00", 40),
    ("HOURGLASS", "Hourglass", "Thirty seconds. Turn it to renew.", "18.50", 25),
    ("LEDGER", "Linen ledger", "Append only. No eraser included.", "12.00", 60),
    ("TEAPOT", "Enamel teapot", "Serves first come, first served.", "36.00", 12),
    ("CELERY", "Potted celery", "Each stalk is unique.", "9.00", 30),
    ("CLOCK", "Alarm clock", "Never steps back.", "28.00", 3),
    ("LAMP", "The last lamp", "Race for it from two browsers.", "64.00", 1),
]


def stock_the_shop() -> None:
    for sku, name, description, price, quantity in _PRODUCTS:
        details = {"name": name, "description": description, "price": price, "picture": sku.lower()}
        stock = ledger.restock(sku, quantity, reference="opening stock")
        Product.objects.create(sku=sku, stock=stock, **details)
