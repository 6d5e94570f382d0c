import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from django_distlock.inventory import ledger
from django_distlock.inventory.models import InventoryOperation
from tests.shop.demo import manage

pytestmark = pytest.mark.slow


def table_of(output):
    """Sold, oversold and refused, by checkout."""
    rows = re.findall(
        r"^ +([A-Za-z, ]+?) +(\d+) +(\d+) +(\d+) +\d+/s +\d+ ms", output, re.MULTILINE
    )
    return {title: tuple(map(int, numbers)) for title, *numbers in rows}


def test_only_the_unprotected_checkout_oversells(demo, backstage):
    # Other tests' holds may expire meanwhile.
    shelf_log = InventoryOperation.objects.filter(inventory__store="").exclude(kind="expire")
    before = shelf_log.count()

    sale = demo.manage("flash_sale", "--buyers", 200, "--stock", 50)

    assert sale.returncode == 0, sale.stderr
    assert sale.stdout.count("200/200") == 3
    table = table_of(sale.stdout)
    sold, oversold, refused = table.pop("Read then write, no lock")
    assert sold > 50
    assert (oversold, refused) == (sold - 50, 200 - sold)
    assert table == {"Same code under distlock": (50, 0, 150), "Inventory ledger": (50, 0, 150)}
    assert shelf_log.count() == before
    assert ledger.audit() == []


class OversellingShop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"id": 1, "bought": True, "sold": 3}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


def test_it_fails_if_a_protected_checkout_oversells(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), OversellingShop) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        sale = manage(
            tmp_path, "flash_sale", "--buyers=3", "--stock=2", "--port", server.server_port
        )
        server.shutdown()

    assert sale.returncode == 1
    assert "Same code under distlock: oversold by 1." in sale.stderr
    assert "Inventory ledger: oversold by 1." in sale.stderr
    assert "no lock" not in sale.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "The demo is not running"), (["--buyers", 0], "--buyers: must be from 1")],
)
def test_it_says_why_it_cannot_start(tmp_path, arguments, cause):
    (tmp_path / "running.json").write_text('{"DEMO_URL": "left by a demo that was killed"}')
    sale = manage(tmp_path, "flash_sale", *arguments)
    assert sale.returncode != 0
    assert cause in sale.stderr
