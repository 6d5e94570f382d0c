from django.contrib import admin
from django.urls import path

from demo_shop.views import cart, flash_sale, locks, orders

urlpatterns = [
    path("", cart.products, name="products"),
    path("cart/", cart.show, name="cart"),
    path("cart/add/", cart.add, name="add"),
    path("cart/change/", cart.change, name="change"),
    path("checkout/<uuid:reference>/", cart.checkout, name="checkout"),
    path("orders/", orders.index, name="orders"),
    path("orders/<uuid:reference>/", orders.show, name="order"),
    path("orders/<uuid:reference>/pay/", orders.pay, name="pay"),
    path("orders/<uuid:reference>/cancel/", orders.cancel, name="cancel"),
    path("orders/<uuid:reference>/refund/", orders.refund, name="refund"),
    path("orders/<uuid:reference>/refund/confirm/", orders.confirm_refund, name="confirm_refund"),
    path("locks/", locks.show, name="locks"),
    path("locks/hold/", locks.hold, name="hold"),
    path("locks/backlog/", locks.backlog, name="backlog"),
    path("locks/deadlock/", locks.deadlock, name="deadlock"),
    path("flash-sales/", flash_sale.start),
    path("flash-sales/<int:sale_id>/", flash_sale.result),
    path("flash-sales/<int:sale_id>/<slug:checkout>/", flash_sale.buy),
    path("admin/", admin.site.urls),
]
