import re

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.db.transaction import TransactionManagementError
from django.template import Template, TemplateSyntaxError
from django.test import Client
from django.test.client import encode_multipart

from django_distlock import distlock
from django_distlock.once import idempotent
from tests.once import views
from tests.project.models import Account, Token

pytestmark = [pytest.mark.usefixtures("db", "urls"), pytest.mark.oldest]

JSON = "application/json"


@pytest.fixture(autouse=True, params=[False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def _transactions(request, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", request.param)


def logged_in(name="ann"):
    client = Client()
    client.user = User.objects.get_or_create(username=name)[0]
    client.force_login(client.user)
    return client


def with_token(name="ann"):
    token = Token.objects.create(user=User.objects.create(username=name))
    return Client(headers={"Authorization": f"Token {token.key}"})


def send(client, path="/plain/", data=None, key="k", method="post", headers=(), **options):
    headers = {"Idempotency-Key": key} | dict(headers)
    return getattr(client, method)(path, data or {}, headers=headers, **options)


def is_replay(response):
    return response.headers.get("Idempotent-Replayed") == "true"


@pytest.mark.parametrize("path", ["/plain/", "/handler/", "/whole/"])
def test_a_repeat_gets_the_first_response_without_its_cookies(path):
    first = send(logged_in(), path, key='a"b')
    again = send(logged_in(), path, key=r'"a\"b"')  # Quoted, and from another of her sessions.
    assert (is_replay(first), is_replay(again)) == (False, True)
    assert (again.status_code, again.json()) == (201, first.json())
    for header in ("Location", "Content-Type"):
        assert again[header] == first[header]
    assert ("secret" in first.cookies, "secret" in again.cookies) == (True, False)
    assert Account.objects.count() == 1


def test_a_safe_method_or_no_key_runs_as_usual(client):
    for _ in range(2):
        send(client, method="get")
        client.post("/plain/")
    assert Account.objects.count() == 4


def test_a_missing_or_long_key_is_refused():
    client = logged_in()
    missing, long = client.put("/handler/"), send(client, key="k" * 256)
    assert (missing.status_code, missing.json()["error"]) == (400, "idempotency_key_missing")
    assert (long.status_code, long.json()["error"]) == (400, "idempotency_key_too_long")
    assert client.post("/plain/", {"idempotency_key": "k" * 256}).status_code == 400
    assert not Account.objects.exists()
    assert send(client, key="k" * 255).status_code == 201


@pytest.mark.parametrize(
    "change",
    [{"path": "/elsewhere/"}, {"path": "/plain/?a=1"}, {"data": {"n": 2}}, {"method": "put"}],
)
def test_a_header_key_with_another_request_is_422(change):
    client, first = logged_in(), {"data": {"n": 1}, "content_type": JSON}
    send(client, **first)
    refusal = send(client, **first | change)
    assert (refusal.status_code, refusal.json()["error"]) == (422, "idempotency_key_reused")
    assert Account.objects.count() == 1


def test_a_forms_key_is_new_at_each_rendering_and_other_content_is_a_new_request():
    client = Client(enforce_csrf_checks=True)

    def fields():
        page = client.get("/form/").text
        return dict(re.findall(r'name="(\w+)" value="([^"]+)"', page))

    first, second = fields(), fields()
    answer = client.post("/form/", first | {"n": 1})
    new_token = {"csrfmiddlewaretoken": second["csrfmiddlewaretoken"]}
    assert client.post("/form/", first | new_token | {"n": 1}).content == answer.content
    assert Account.objects.count() == 1
    assert not is_replay(client.post("/form/", first | {"n": 2}))
    assert not is_replay(client.post("/form/", second | {"n": 1}))
    assert Account.objects.count() == 3


@pytest.mark.parametrize(
    ("make_client", "method", "path"),
    [
        (logged_in, "POST", "/plain/"),
        (logged_in, "PUT", "/plain/"),
        (with_token, "POST", "/api/accounts/"),
    ],
)
def test_an_upload_is_compared_by_content_and_not_by_boundary(make_client, method, path):
    client = make_client()

    def upload(boundary, content):
        body = encode_multipart(boundary, {"scan": SimpleUploadedFile("a.txt", content)})
        kind = f"multipart/form-data; boundary={boundary}"
        return client.generic(method, path, body, kind, headers={"Idempotency-Key": "k"})

    first = upload("BoundaryOne", b"one")
    if (method, path) == ("POST", "/plain/"):
        assert first.json()["files"] == ["one"]
    assert is_replay(upload("BoundaryTwo", b"one"))
    assert upload("BoundaryOne", b"two").status_code == 422


def with_cookie(name, value):
    client = Client()
    client.cookies[name] = value * 32
    return client


def test_nobody_gets_another_callers_response():
    callers = [logged_in("ann"), logged_in("bob"), Client()]
    callers += [with_cookie(name, value) for name in ("sessionid", "csrftoken") for value in "ab"]
    callers += [Client(headers={"Authorization": f"Api-Key {value}"}) for value in "ab"]
    sent = [client.cookies.copy() for client in callers]
    firsts = [send(client).json() for client in callers]
    assert Account.objects.count() == len(callers)
    for client, cookies, first in zip(callers, sent, firsts, strict=True):
        client.cookies.clear()
        client.cookies.update({name: cookies[name] for name in cookies})
        assert send(client).json() == first


def test_with_no_caller_other_content_is_a_new_request():
    answers = [send(Client(), data={"n": n}) for n in (1, 2, 1)]
    assert [is_replay(answer) for answer in answers] == [False, False, True]


@pytest.mark.parametrize("outcome", ["400", "503"])
def test_a_refusal_is_rolled_back_and_a_retry_runs(client, outcome):
    assert send(client, headers={"Outcome": outcome}).status_code == int(outcome)
    assert not Account.objects.exists()
    assert not is_replay(send(client))
    assert Account.objects.count() == 1


@pytest.mark.parametrize(
    ("outcome", "error", "cause"),
    [
        ("raise", KeyError, None),
        ("caught", TransactionManagementError, "was then caught"),
        ("stream", TypeError, "streaming"),
        ("1048577 bytes", ValueError, "1 MB"),
    ],
)
def test_an_error_or_a_response_that_cannot_be_stored_is_rolled_back(client, outcome, error, cause):
    with pytest.raises(error, match=cause):
        send(client, headers={"Outcome": outcome})
    assert not Account.objects.exists()
    send(client, headers={"Outcome": "1048576 bytes"})
    assert send(client).content == b"\xff" * 1048576


def test_another_busy_lock_is_not_taken_for_a_running_twin(client):
    lease = distlock("taken").acquire()
    assert send(client, headers={"Outcome": "busy"}).json()["error"] == "lock_busy"
    lease.release()


def test_a_replay_passes_the_checks_above_it():
    client = logged_in()
    client.user.user_permissions.add(Permission.objects.get(codename="add_user"))
    assert send(client, "/guarded/").status_code == 201
    client.user.user_permissions.clear()
    assert "/login/" in send(client, "/guarded/")["Location"]


def test_rest_framework_replays_after_its_checks():
    ann, bob = with_token("ann"), with_token("bob")

    def create(client, balance=5, **options):
        return send(client, "/api/accounts/", {"balance": balance}, content_type=JSON, **options)

    assert create(ann, "much").status_code == 400
    first, again = create(ann), create(ann)
    assert (again.status_code, again.json(), is_replay(again)) == (201, first.json(), True)
    assert create(ann, 6).status_code == 422
    assert create(bob).json() != first.json()
    assert create(ann, headers={"Throttle": "yes"}).status_code == 429
    Token.objects.all().delete()
    assert create(ann).status_code == 401
    assert Account.objects.count() == 2


def test_rest_framework_replays_a_deletion_and_a_function_that_reads_the_body():
    client, path = with_token(), f"/api/accounts/{Account.objects.create().pk}/"
    answers = [client.delete(path, headers={"Idempotency-Key": "deletion"}) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [204, 204]
    answers = [send(client, "/api/function/", {"a": 1}, content_type=JSON) for _ in range(2)]
    expected = {"account": Account.objects.get().pk, "body": '{"a": 1}'}
    assert [answer.json() for answer in answers] == [expected] * 2


def test_one_decorated_handler_may_call_another():
    client, path = with_token(), f"/api/accounts/{Account.objects.create().pk}/"
    first, again = (
        send(client, path, {"balance": 3}, "k", "patch", content_type=JSON) for _ in "12"
    )
    assert (first.json()["balance"], again.json(), is_replay(again)) == (3, first.json(), True)
    assert Account.objects.count() == 2


def test_template_middleware_shapes_the_stored_page(client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.once.views.Greeting"]
    first, again = send(client, "/form/"), send(client, "/form/")
    assert f"<p>Hello, {Account.objects.get().pk}</p>" in first.text
    assert (again.text, first.context_data["account"].count("Hello")) == (first.text, 1)


def test_a_replay_may_be_framed_if_the_first_response_could(client, settings):
    settings.MIDDLEWARE = ["django.middleware.clickjacking.XFrameOptionsMiddleware"]
    assert "X-Frame-Options" in send(client, key="other")
    assert ["X-Frame-Options" in send(client, "/framed/") for _ in "12"] == [False, False]


def test_a_form_with_a_key_is_kept_out_of_djangos_caches(client):
    client.cookies["csrftoken"] = "a" * 32  # A page that gives the first cookie is never cached.
    assert client.get("/cached/").text != client.get("/cached/").text
    with pytest.raises(TemplateSyntaxError, match="out of the cached part"):
        Template("{% load cache distlock %}{% cache 9 a %}{% idempotency_key %}{% endcache %}")


@pytest.mark.parametrize("path", ["/early/api/", "/early/mixin/", "/early/hidden/"])
def test_a_place_before_the_checks_is_an_error_when_it_is_called(client, path):
    with pytest.raises(TypeError, match="a replay would skip"):
        send(client, path)
    assert not Account.objects.exists()


async def async_view(request):
    pass


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (views.Open.as_view(), "before REST framework's authentication"),
        (views.api_function, "before REST framework's authentication"),
        (views.Accounts.as_view({"post": "create"}), "before REST framework's authentication"),
        (views.Handler.as_view(), "before the view's login"),
        (login_required(views.plain), "before the view's login"),
        (views.Whole, "not a class"),
        (async_view, "synchronous"),
    ],
)
def test_a_wrong_place_is_an_error_at_once_where_it_shows(view, cause):
    with pytest.raises(TypeError, match=cause):
        idempotent(view)
