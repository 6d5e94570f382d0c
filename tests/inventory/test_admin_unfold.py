from tests.support.browser import expect
from tests.support.remote import Remote


def test_an_upload_and_a_count_under_unfold(browser, redis, tmp_path):
    variables = {"THEME": "unfold", "FOLDER": str(tmp_path), "LOCKS": redis.url}
    variables["DJANGO_SETTINGS_MODULE"] = "tests.inventory.unfold_settings"
    with Remote("tests.operations.unfold_program", **variables) as site:
        url, session = site.serve()
        with browser.new_page(base_url=url) as page:
            page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
            page.goto("/admin/distlock_inventory/inventory/")
            page.get_by_role("link", name="Upload").click()
            sheet = {"name": "stock.csv", "mimeType": "text/csv", "buffer": b"sku,qty\nMUG,8"}
            page.locator("[name=file]").set_input_files(sheet)
            page.get_by_label("Reference").fill("opening")
            page.get_by_role("button", name="Preview").click()
            page.get_by_role("button", name="Load").click()

            page.get_by_role("link", name="MUG").click()
            page.get_by_role("link", name="Count", exact=True).click()
            page.get_by_label("On the shelf").fill("6")
            page.get_by_label("Reason").fill("stocktake")
            expect(page.get_by_text("Submission")).to_have_count(0)
            page.get_by_role("button", name="Count", exact=True).click()
            expect(page.get_by_text("Counted 6 of MUG. Now available: 6.")).to_be_visible()
