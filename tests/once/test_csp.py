"""A replayed page's scripts run in a real browser, under the policy that the first page had."""

import django
import pytest
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from django_distlock.once import idempotent
from tests.operations.live_site import live_site
from tests.project.models import Account

FORM = '<form method="post"><button name="idempotency_key" value="k">Pay</button></form>'

urlpatterns = []

if django.VERSION >= (6, 0):  # Which brought CSP.
    from django.middleware.csp import get_nonce
    from django.utils.csp import CSP
    from django.views.decorators.csp import csp_override

    def pay(request):
        if request.method == "GET":
            return HttpResponse(FORM)
        Account.objects.create()
        return HttpResponse(
            f'<script nonce="{get_nonce(request)}">document.title = "ran"</script>'
            '<script>document.title = "no policy"</script><h1>Paid</h1>'
        )

    override = csp_override({"script-src": {CSP.NONCE, CSP.SELF}})
    urlpatterns += [
        path("setting/", csrf_exempt(idempotent(pay))),
        path("override/", csrf_exempt(idempotent(override(pay)))),
    ]

    @pytest.mark.urls(__name__)
    @pytest.mark.parametrize("database", ["sqlite"], indirect=True)
    @pytest.mark.parametrize("policy", ["setting", "override"])
    def test_a_replayed_pages_scripts_run(database, browser, settings, policy):
        settings.MIDDLEWARE = ["django.middleware.csp.ContentSecurityPolicyMiddleware"]
        settings.SECURE_CSP = {"script-src": [CSP.NONCE if policy == "setting" else CSP.NONE]}
        with live_site() as url, browser.new_page(base_url=url) as page:
            for _ in range(2):
                page.goto(f"/{policy}/")
                page.click("button")
                page.wait_for_selector("h1")
                assert page.title() == "ran"
        assert Account.objects.count() == 1
