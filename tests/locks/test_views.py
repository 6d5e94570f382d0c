import asyncio
import socket

import httpx
import pytest
import uvicorn
from django.core.asgi import get_asgi_application
from django.test import override_settings

from django_distlock import LockLost, distlock
from django_distlock.middleware import LockErrorMiddleware
from tests.locks.views import STYLES
from tests.support.servers import free_port
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.urls("tests.locks.views"), pytest.mark.oldest]


@pytest.mark.parametrize("style", STYLES)
def test_every_style_of_view_locks_and_answers_409(client, style):
    assert client.get(f"/{style}/7").json() == {"held": ["cart:GET:7"]}
    other = distlock("cart:GET:7").acquire()
    response = client.get(f"/{style}/7")
    other.release()
    assert (response.status_code, response["Retry-After"]) == (409, "1")
    assert response.json()["error"] == "lock_busy"
    assert b"cart" not in response.content


def test_a_browser_gets_a_page(client):
    response = client.get("/lost/1", headers={"Accept": "text/html,*/*;q=0.8"})
    assert response.status_code == 409
    assert response.templates[0].name == "django_distlock/lock_error.html"
    assert "nothing was saved" in response.text
    assert "secret" not in response.text


def test_a_project_without_templates_answers_in_json(client, settings):
    settings.TEMPLATES = []
    assert client.get("/lost/1", headers={"Accept": "text/html"}).json()["error"] == "lock_lost"


def test_a_loss_that_was_not_rolled_back_invites_no_retry(client):
    with pytest.raises(LockLost):
        client.get("/lost/0")


def test_redis_down_is_503(client, settings, redis):
    settings.CACHES = redis.caches("unix:///nonexistent")
    response = client.get("/function/7")
    assert (response.status_code, response["Retry-After"]) == (503, "1")
    assert "nonexistent" not in response.text


def test_an_overlong_name_is_400(client):
    response = client.get("/function/" + "x" * 1000)
    assert response.status_code == 400
    assert "Retry-After" not in response


class Locked(LockErrorMiddleware):
    lost_status = 423


def test_a_subclass_changes_the_status(client, settings):
    settings.MIDDLEWARE = [f"{__name__}.Locked"]
    assert client.get("/lost/1").status_code == 423


def test_an_async_view_may_name_the_lazy_user(admin_client, admin_user):
    assert admin_client.get("/own").json() == {"held": [f"user:{admin_user.pk}"]}


def serve(port):
    with override_settings(ROOT_URLCONF="tests.locks.views"):
        uvicorn.run(get_asgi_application(), host="127.0.0.1", port=port, log_level="critical")


@pytest.mark.slow
def test_under_uvicorn(spawn):
    port = free_port()
    spawn(serve, port)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async def visit():
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=30) as client:
            counts = await asyncio.gather(*(client.get("/count") for _ in range(30)))
            async with distlock("cart:GET:7"):
                busy = [await client.get(f"/{style}/7") for style in STYLES]
        return sorted(each.json()["value"] for each in counts), {each.status_code for each in busy}

    wait_until(listening)
    assert asyncio.run(visit()) == (list(range(1, 31)), {409})
