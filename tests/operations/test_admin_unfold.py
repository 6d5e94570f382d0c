from tests.support.browser import expect
from tests.support.remote import Remote


def test_every_page_works_under_unfold(browser, redis, tmp_path):
    variables = {"THEME": "unfold", "FOLDER": str(tmp_path), "LOCKS": redis.url}
    variables["DJANGO_SETTINGS_MODULE"] = "tests.editing.settings"
    with Remote("tests.operations.unfold_program", **variables) as site:
        url, session = site.serve()
        site.fill()
        with browser.new_page(base_url=url) as page:
            page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
            page.goto("/admin/django_distlock/heldlock/")
            page.get_by_role("link", name="report").click()
            page.get_by_role("link", name="Force-release", exact=True).click()
            page.get_by_role("button", name="Yes, force-release").click()
            expect(page.get_by_text("Force-released 1 holder")).to_be_visible()

            page.get_by_role("link", name="1 call waits").click()
            page.get_by_label("Select export").check()
            page.get_by_role("button", name="Cancel selected (1)").click()
            page.get_by_role("button", name="Yes, cancel").click()
            page.get_by_role("link", name="Past cancellations").click()
            expect(page.locator("#distlock-history")).to_contain_text("Cancelled the task export")
