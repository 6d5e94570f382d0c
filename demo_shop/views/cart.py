"""From the shelf to a placed order."""

from datetime import timedelta
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from demo_shop.forms import MAX_QUANTITY, CheckoutForm, read_quantities
from demo_shop.models import Cart, Order, OrderLine, Product
from demo_shop.visitors import cart_of, visitor_of
from django_distlock import distlock
from django_distlock.inventory import OutOfStock, ledger

HOLD = timedelta(minutes=2)


def own_cart(request: HttpRequest, **kwargs: object) -> Cart:
    """What to lock. The cart itself is read inside the lock, where it cannot go stale."""
    return Cart(pk=visitor_of(request))


@require_safe
@never_cache
def products(request: HttpRequest) -> HttpResponse:
    context = {"products": Product.objects.select_related("stock")}
    return TemplateResponse(request, "demo_shop/products.html", context)


@require_safe
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    return _cart_page(request, CheckoutForm())


@require_POST
@distlock(key=own_cart, atomic=True)
def add(request: HttpRequest) -> HttpResponse:
    cart = cart_of(request)
    try:
        cart.replace(read_quantities(request.POST, on_top_of=cart.quantities))
    except ValidationError as error:
        return _refuse(request, error)
    messages.success(request, "Added to your cart.")
    return redirect("products")


@require_POST
@distlock(key=own_cart, atomic=True)
def change(request: HttpRequest) -> HttpResponse:
    cart = cart_of(request)
    try:
        cart.replace(cart.quantities | read_quantities(request.POST, on_top_of={}))
    except ValidationError as error:
        return _refuse(request, error)
    return redirect("cart")


@require_POST
@distlock(key=own_cart, atomic=True)
def checkout(request: HttpRequest, reference: UUID) -> HttpResponse:
    """The lock makes a second click wait, and the reference then leads it to the first's order."""
    cart = cart_of(request)
    if placed := Order.objects.filter(pk=reference, visitor=cart.visitor).first():
        return redirect(placed)
    if reference != cart.reference or not cart.lines:
        messages.warning(request, "Your cart has changed, so nothing was ordered. Please check it.")
        return redirect("cart")
    form = CheckoutForm(request.POST)
    if not form.is_valid():
        return _cart_page(request, form, status=400)

    # Other visitors hold other locks. Between them, it is the ledger that prevents overselling.
    wanted = {line.product.stock: line.quantity for line in cart.lines}
    try:
        reservation = ledger.freeze(reference, wanted, expires_in=HOLD)
    except OutOfStock as error:
        product_of = {line.product.stock: line.product for line in cart.lines}
        shortages = [(product_of[each.inventory], each) for each in error.shortages]
        context = {"shortages": shortages}
        return TemplateResponse(request, "demo_shop/sold_out.html", context, status=409)

    order = Order.objects.create(
        reference=reference,
        visitor=cart.visitor,
        email=form.cleaned_data["email"],
        total=cart.total,
        reservation=reservation,
    )
    for line in cart.lines:
        line.order = order
    OrderLine.objects.bulk_create(cart.lines)
    cart.replace({})
    return redirect(order)


def _cart_page(request: HttpRequest, form: CheckoutForm, status: int = 200) -> HttpResponse:
    context = {"cart": cart_of(request), "form": form, "max_quantity": MAX_QUANTITY}
    return TemplateResponse(request, "demo_shop/cart.html", context, status=status)


def _refuse(request: HttpRequest, error: ValidationError) -> HttpResponse:
    messages.error(request, f"{error.messages[0]} Your cart is unchanged.")
    return _cart_page(request, CheckoutForm(), status=400)
