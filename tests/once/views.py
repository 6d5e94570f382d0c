"""Views that each open an account, and the URLs that lead to them."""

import threading
from contextlib import suppress

from django.contrib import auth
from django.contrib.auth.decorators import login_required, permission_required
from django.contrib.auth.mixins import LoginRequiredMixin
from django.contrib.auth.models import User
from django.db import IntegrityError
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import cache_page
from django.views.decorators.clickjacking import xframe_options_exempt
from rest_framework import serializers, viewsets
from rest_framework.authentication import TokenAuthentication
from rest_framework.decorators import api_view
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.throttling import BaseThrottle
from rest_framework.views import APIView

from django_distlock import distlock
from django_distlock.once import idempotent
from tests.project.models import Account, Token
from tests.support.waiting import PATIENCE

gate = threading.Event()  # While it is clear, a view that has opened its account waits.
gate.set()


def open_account():
    account = Account.objects.create()
    assert gate.wait(PATIENCE)
    return account.pk


def plain(request):
    pk, outcome = open_account(), request.headers.get("Outcome", "201")
    if outcome == "raise":
        raise KeyError
    if outcome == "busy":
        distlock("taken", wait=0).acquire()
    if outcome == "404":
        raise Http404
    if outcome == "caught":
        with suppress(IntegrityError):
            Account.objects.create(pk=pk)
        return HttpResponse(status=201)
    if outcome == "stream":
        return StreamingHttpResponse([b"x"])
    if outcome.endswith(" bytes"):
        return HttpResponse(b"\xff" * int(outcome.split()[0]))
    files = [file.read().decode() for file in request.FILES.values()]
    response = JsonResponse({"account": pk, "files": files}, status=int(outcome))
    response["Location"] = f"/accounts/{pk}/"
    response.set_cookie("secret", "for the first only")
    return response


@idempotent
def form(request):
    source = "{% load distlock %}{% csrf_token %}{% idempotency_key %}<p>{{ account }}</p>"
    account = open_account() if request.method == "POST" else None
    return TemplateResponse(request, engines["django"].from_string(source), {"account": account})


def change_session(request):
    match request.headers.get("Change"):
        case "write":
            request.session["visits"] = request.session.get("visits", 0) + 1
        case "create":
            request.session.create()
            request.session["visits"] = 1
        case "cycle":
            request.session.cycle_key()
        case "login":
            auth.login(request, User.objects.get_or_create(username="ann")[0])
        case "logout":
            auth.logout(request)
        case "csrf":
            get_token(request)
    return HttpResponse()


@idempotent
def with_session(request):
    change_session(request)
    return plain(request)


class Greeting:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        return self.get_response(request)

    def process_template_response(self, request, response):
        response.context_data["account"] = f"Hello, {response.context_data['account']}"
        return response


class Handler(LoginRequiredMixin, View):
    @idempotent
    def post(self, request):
        return plain(request)

    @method_decorator(idempotent(required=True))
    def put(self, request):
        return plain(request)


@method_decorator(idempotent, name="dispatch")
class Whole(View):
    def post(self, request):
        return plain(request)


class AccountSerializer(serializers.ModelSerializer):
    class Meta:
        model = Account
        fields = ["id", "balance"]


class Tokens(TokenAuthentication):
    model = Token


class Throttle(BaseThrottle):
    def allow_request(self, request, view):
        return "Throttle" not in request.headers


class ReadsData(IsAuthenticated):
    def has_permission(self, request, view):
        return super().has_permission(request, view) and "forbidden" not in request.data


@method_decorator(idempotent, name="destroy")
class Accounts(viewsets.ModelViewSet):
    authentication_classes = [Tokens]
    permission_classes = [ReadsData]
    throttle_classes = [Throttle]
    queryset = Account.objects.all()
    serializer_class = AccountSerializer

    @idempotent(wait=PATIENCE)
    def create(self, request):
        response = super().create(request)
        assert gate.wait(PATIENCE)
        return response

    @idempotent
    def update(self, request, **kwargs):
        open_account()
        return super().update(request, **kwargs)

    @idempotent
    def partial_update(self, request, **kwargs):
        return super().partial_update(request, **kwargs)


@api_view(["POST"])
@idempotent
def api_function(request):
    return Response({"account": open_account(), "body": request.body.decode()})


class Open(APIView):
    def post(self, request):
        return Response(open_account())


@method_decorator(idempotent, name="dispatch")
class EarlyInApi(Open):
    pass


@method_decorator(idempotent, name="dispatch")
class EarlyInMixin(LoginRequiredMixin, View):
    pass


urlpatterns = [
    path("plain/", idempotent(plain)),
    path("elsewhere/", idempotent(plain)),
    path("impatient/", idempotent(wait=0)(plain)),
    path("guarded/", login_required(permission_required("auth.add_user")(idempotent(plain)))),
    path("form/", form),
    path("cached/", cache_page(60)(form)),
    path("framed/", idempotent(xframe_options_exempt(plain))),
    path("session/", with_session),
    path("browse/", change_session),
    path("handler/", Handler.as_view()),
    path("whole/", Whole.as_view()),
    path("api/accounts/", Accounts.as_view({"post": "create"})),
    path("api/accounts/<pk>/", Accounts.as_view({"delete": "destroy", "patch": "partial_update"})),
    path("api/function/", api_function),
    path("early/api/", EarlyInApi.as_view()),
    path("early/mixin/", EarlyInMixin.as_view()),
    path("early/hidden/", idempotent(lambda request: Open.as_view()(request))),
]
