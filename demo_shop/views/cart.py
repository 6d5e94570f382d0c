"""From the shelf to a placed order."""

from datetime import timedelta
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from demo_shop.forms import MAX_QUANTITY, CheckoutForm, read_draft_email, read_quantities
from demo_shop.models import Cart, Order, OrderLine, Product, free_overdue_holds
from demo_shop.views.decorators import posted_from
from demo_shop.visitors import cart_of, visitor_of
from django_distlock import distlock
from django_distlock.inventory import OutOfStock, ledger
from django_distlock.once import idempotent

HOLD = timedelta(minutes=2)


def own_cart(request: HttpRequest, **kwargs: object) -> Cart:
    """What to lock. The cart itself is read inside the lock, where it cannot go stale."""
    return Cart(pk=visitor_of(request))


@require_safe
@never_cache
def products(request: HttpRequest) -> HttpResponse:
    free_overdue_holds()
    in_cart = cart_of(request).quantities
    shelf = [(each, in_cart.get(each.sku, 0)) for each in Product.objects.select_related("stock")]
    return TemplateResponse(request, "demo_shop/products.html", {"shelf": shelf})


@require_safe
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    free_overdue_holds()
    return _cart_page(request)


@posted_from("cart")
@distlock(key=own_cart, atomic=True)
def add(request: HttpRequest) -> HttpResponse:
    cart = cart_of(request)
    try:
        cart.replace(read_quantities(request.POST, on_top_of=cart.quantities))
    except ValidationError as error:
        return _refuse(request, error)
    if any(line.is_short for line in cart.lines):
        messages.warning(request, "Added, but your cart now has more than is in stock.")
    else:
        messages.success(request, "Added to your cart.")
    return redirect("products")


@posted_from("cart")
@distlock(key=own_cart, atomic=True)
def change(request: HttpRequest) -> HttpResponse:
    cart = cart_of(request)
    try:
        cart.keep_email(read_draft_email(request.POST, default=cart.email))
        if request.POST.get("shown") not in (None, str(cart.order_reference)):
            messages.warning(request, "Your cart has changed. Please check it.")
            return _cart_page(request, status=409)
        cart.replace(cart.quantities | read_quantities(request.POST, on_top_of={}))
    except ValidationError as error:
        return _refuse(request, error)
    return redirect("cart")


@posted_from("cart")
@distlock(key=own_cart, atomic=True)
def checkout(request: HttpRequest, reference: UUID) -> HttpResponse:
    """Saves what was typed. A refusal by `_order` rolls back its own writes, and not these."""
    cart = cart_of(request)
    try:
        cart.keep_email(read_draft_email(request.POST, default=cart.email))
        if reference == cart.order_reference and "sku" in request.POST:
            # Unsaved quantities change the reference, since the page's total did not count them.
            cart.replace(cart.quantities | read_quantities(request.POST, on_top_of={}))
    except ValidationError as error:
        return _refuse(request, error)
    is_as_shown = cart.lines and reference == cart.order_reference
    if is_as_shown or Order.objects.filter(pk=reference, visitor=cart.visitor).exists():
        return _order(request, cart, reference)
    messages.warning(request, "Your cart has changed, so nothing was ordered. Check the total.")
    return redirect("cart")


@idempotent
def _order(request: HttpRequest, cart: Cart, reference: UUID) -> HttpResponse:
    """A second click waits for the cart's lock, and then gets the first one's answer."""
    if reference != cart.order_reference:
        # Another tab's form has another key, so the reference leads it to the order.
        return redirect("order", reference)
    form = CheckoutForm(request.POST)
    if not form.is_valid():
        return _cart_page(request, form, status=400)
    try:
        return redirect(_place_order(cart, reference, form.cleaned_data["email"]))
    except OutOfStock as error:
        product_of = {line.product.stock: line.product for line in cart.lines}
        shortages = [(product_of[each.inventory], each) for each in error.shortages]
        context = {"shortages": shortages, "shown": reference}
        return TemplateResponse(request, "demo_shop/sold_out.html", context, status=409)


def _place_order(cart: Cart, reference: UUID, email: str) -> Order:
    lines = cart.lines
    # Other visitors hold other locks. Between them, it is the ledger that prevents overselling.
    wanted = {line.product.stock: line.quantity for line in lines}
    order = Order.objects.create(
        reference=reference,
        visitor=cart.visitor,
        email=email,
        total=cart.total,
        reservation=ledger.freeze(reference, wanted, expires_in=HOLD),
    )
    OrderLine.objects.bulk_create(
        OrderLine(order=order, product=line.product, quantity=line.quantity, price=line.price)
        for line in lines
    )
    cart.replace({})
    return order


def _cart_page(
    request: HttpRequest, form: CheckoutForm | None = None, status: int = 200
) -> HttpResponse:
    cart = cart_of(request)
    form = form or CheckoutForm(initial={"email": cart.email})
    context = {"cart": cart, "form": form, "max_quantity": MAX_QUANTITY}
    return TemplateResponse(request, "demo_shop/cart.html", context, status=status)


def _refuse(request: HttpRequest, error: ValidationError) -> HttpResponse:
    messages.error(request, f"{error.messages[0]} Your cart is unchanged.")
    return _cart_page(request, status=400)
