"""Each way to authenticate, under each framework, over real HTTP."""

from contextlib import ExitStack
from types import SimpleNamespace
from uuid import UUID

import httpx
import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.contrib.sessions.models import Session
from django.http import HttpResponse, JsonResponse
from django.test import Client
from django.urls import path
from django.utils.functional import SimpleLazyObject
from ninja import NinjaAPI
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.permissions import AllowAny, IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from django_distlock.once import idempotent
from tests.once.views import Tokens, open_account, plain
from tests.operations.live_site import live_site
from tests.project.models import Account, Token
from tests.support.waiting import PATIENCE

WAYS = ["session", "token", "api-key", "no-row", "guest"]
FRAMEWORKS = ["django", "rest", "ninja"]


def owner_of(secret):
    token = Token.objects.filter(key=secret).first()
    return token and token.user


def rowless(**fields):
    return SimpleNamespace(is_authenticated=True, **fields)


def credentials_of(way, request):
    """The user and the `auth`, or None to refuse."""
    if way == "session":
        return (request.user, None) if request.user.is_authenticated else None
    if way == "guest":
        return (AnonymousUser(), None) if request.session.get("invited") else None
    secret = request.headers.get("Authorization" if way == "token" else "Secret", "")
    if not (owner := owner_of(secret.removeprefix("Token "))):
        return None
    return {
        "token": (owner, secret),
        "api-key": (AnonymousUser(), owner.token_set.order_by("key").first()),
        "no-row": (rowless(id=owner.pk), None),
    }[way]


def decorator_for(way, framework):
    attribute = "auth" if framework == "ninja" else "user"
    return idempotent(caller=(lambda r: getattr(r, attribute).id) if way == "no-row" else None)


def order(request):
    request.session["orders"] = request.session.get("orders", 0) + 1
    return {"account": open_account()}


def django_view(way):
    view = decorator_for(way, "django")(lambda request: JsonResponse(order(request)))

    def authenticate(request):
        if not (found := credentials_of(way, request)):
            return HttpResponse(status=401)
        request.user, request.auth = found
        return view(request)

    return authenticate


def rest_view(way):
    class Custom(BaseAuthentication):
        def authenticate(self, request):
            return credentials_of(way, request)

    class Admitted(AllowAny):
        def has_permission(self, request, view):
            return request.session.get("invited") if way == "guest" else request.auth

    class Orders(APIView):
        authentication_classes = {
            "session": [SessionAuthentication],
            "token": [Tokens],
            "guest": [],
        }.get(way, [Custom])
        permission_classes = [Admitted if way in ("guest", "api-key") else IsAuthenticated]

        @decorator_for(way, "rest")
        def post(self, request):
            return Response(order(request))

    return Orders.as_view()


def add_ninja_handler(way):
    def authenticate(request):
        found = credentials_of(way, request)
        return found and found[way == "api-key"]

    api.post(f"/{way}/", auth=authenticate)(decorator_for(way, "ninja")(order))


api = NinjaAPI(urls_namespace="callers")
for each in WAYS:
    add_ninja_handler(each)

urlpatterns = [
    *(path(f"django/{way}/", django_view(way)) for way in WAYS),
    *(path(f"rest/{way}/", rest_view(way)) for way in WAYS),
    path("ninja/", api.urls),
]


def sign_up(way, name, client):
    """Give the client its credential, and return the row that revokes it when deleted."""
    # The same for everyone, so that only the credential tells them apart.
    client.cookies.set("csrftoken", "x" * 32, "127.0.0.1")
    client.headers["X-CSRFToken"] = "x" * 32
    user, browser = User.objects.create(username=name), Client()
    if way not in ("session", "guest"):
        token = Token.objects.create(user=user)
        client.headers["Authorization" if way == "token" else "Secret"] = f"Token {token.key}"
        return token
    if way == "session":
        browser.force_login(user)
    session = browser.session
    session["invited"] = True
    session.save()
    client.cookies.set("sessionid", session.session_key, "127.0.0.1")
    return Session.objects.get(pk=session.session_key)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("way", WAYS)
def test_only_the_caller_gets_the_replay(database, settings, way, framework):
    settings.ROOT_URLCONF = __name__
    options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
    with ExitStack() as stack:
        url = f"{stack.enter_context(live_site())}/{framework}/{way}/"
        ann, bob = (stack.enter_context(httpx.Client(**options)) for _ in range(2))
        credential = sign_up(way, "ann", ann)
        sign_up(way, "bob", bob)

        def send(client):
            return client.post(url, json={"sku": "MUG"}, headers={"Idempotency-Key": "1001"})

        first, stranger, again = (send(each).raise_for_status() for each in (ann, bob, ann))
        credential.delete()
        revoked = send(ann)
    assert ["Idempotent-Replayed" in each.headers for each in (first, stranger, again)] == [0, 0, 1]
    assert stranger.json() != first.json() == again.json()
    assert revoked.status_code in (401, 403)
    assert Account.objects.count() == 2


def runs(rf, caller=None, headers=(), **attributes):
    request = rf.post("/", headers={"Idempotency-Key": "k", **dict(headers)})
    vars(request).update(attributes)
    return "Idempotent-Replayed" not in idempotent(caller=caller)(plain)(request)


def test_one_caller_stays_the_same_whatever_their_token(db, rf):
    ann = User.objects.create(username="ann")
    for caller in ({"auth": "acme"}, {"auth": Account(pk=1)}, {"user": rowless(pk=1)}):
        assert [runs(rf, headers={"X-API-Key": key}, **caller) for key in "ab"] == [True, False]
    assert runs(rf, user=SimpleLazyObject(lambda: ann), auth="one token")
    assert not runs(rf, user=ann, auth="another")
    assert not runs(rf, user=AnonymousUser(), auth=ann)
    assert not runs(rf, lambda request: ann)


def test_caller_overrides_the_user(db, rf):
    for value in (7, "acme", UUID(int=7), Account(pk=7)):
        users = [User(pk=1), User(pk=2)]
        assert [runs(rf, lambda r: r.team, team=value, user=u) for u in users] == [True, False]
    assert not runs(rf, lambda request: "7")


@pytest.mark.parametrize("header", ["Authorization", "X-API-Key", "API-Key", "X-Auth-Token"])
def test_a_guests_credentials_tell_them_apart(db, rf, header):
    assert [runs(rf, headers={header: key}) for key in "aba"] == [True, True, False]


@pytest.mark.parametrize(
    "caller",
    [{"user": rowless(id=1)}, {"user": User()}, {"auth": True}, {"auth": {"sub": 1}}]
    + [{"caller": lambda request, v=value: v} for value in (None, "", True, Account(), object())],
)
def test_a_caller_who_cannot_be_told_is_an_error(db, rf, caller):
    with pytest.raises(TypeError, match="caller="):
        runs(rf, **caller)
    assert not Account.objects.exists()


def test_so_is_one_whom_rest_framework_admits_without_a_name(db, rf):
    class Nameless(BaseAuthentication):
        def authenticate(self, request):
            return AnonymousUser(), None

    class Orders(APIView):
        authentication_classes = [Nameless]
        post = idempotent(lambda self, request: Response())

    with pytest.raises(TypeError, match="caller="):
        Orders.as_view()(rf.post("/", headers={"Idempotency-Key": "k"}))
