"""Views of every style. Each answers with the names that are held while it runs."""

import asyncio

from asgiref.sync import sync_to_async
from django.http import JsonResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from rest_framework import viewsets
from rest_framework.decorators import api_view
from rest_framework.response import Response

from django_distlock import LockLost, distlock, held_locks

by_cart = distlock("cart:{request.method}:{pk}", wait=0)


def held():
    return {"held": [each.name for each in held_locks()]}


@by_cart
def function_view(request, pk):
    return JsonResponse(held())


@by_cart
async def async_view(request, pk):
    return JsonResponse(await sync_to_async(held)())


class Plain(View):
    def get(self, request, pk):
        return JsonResponse(held())


class Direct(View):
    @by_cart
    def get(self, request, pk):
        return JsonResponse(held())


@method_decorator([by_cart, never_cache], name="dispatch")
class OnDispatch(Plain):
    pass


@method_decorator(never_cache, name="dispatch")
class DecoratedDispatch(Plain):
    pass


class AsyncMethod(View):
    @method_decorator(by_cart)
    async def get(self, request, pk):
        return JsonResponse(await sync_to_async(held)())


@api_view()
@by_cart
def api_function(request, pk):
    return Response(held())


class Carts(viewsets.ViewSet):
    @by_cart
    def retrieve(self, request, pk):
        return Response(held())


def lost(request, rolled_back):
    raise LockLost("secret", rolled_back=bool(rolled_back))


@distlock("user:{request.user.pk}")
async def own_page(request):
    return JsonResponse(await sync_to_async(held)())


counter = {"value": 0}


@distlock("counter", wait=None)
async def count(request):
    seen = counter["value"]
    await asyncio.sleep(0.002)
    counter["value"] = seen + 1
    return JsonResponse(counter)


STYLES = {
    "function": function_view,
    "async": async_view,
    "method": Direct.as_view(),
    "dispatch": OnDispatch.as_view(),
    "as_view": by_cart(DecoratedDispatch.as_view()),
    "async_method": AsyncMethod.as_view(),
    "api_function": api_function,
    "viewset": Carts.as_view({"get": "retrieve"}),
    "viewset_as_view": by_cart(Carts.as_view({"get": "retrieve"})),
}

urlpatterns = [
    *(path(f"{style}/<pk>", view) for style, view in STYLES.items()),
    path("lost/<int:rolled_back>", lost),
    path("own", own_page),
    path("count", count),
]
