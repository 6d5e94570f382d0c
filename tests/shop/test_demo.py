import os
import shlex
import signal
import socket
import sys

import pytest
import redis

from tests.shop.demo import manage, running_demo
from tests.shop.helpers import log_in
from tests.support.browser import expect
from tests.support.servers import RedisServer, find_program
from tests.support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.slow


def assert_all_is_running(demo, redis_program):
    processes = "\n".join(demo.processes())
    for program in ("gunicorn", "worker", "beat", redis_program):
        assert program in processes


def assert_all_ends(demo):
    wait_until(lambda: demo.processes() == [], interval=0.1)


def test_sigterm_to_make_stops_everything(start, installed_venv):
    command = [
        find_program("make"),
        "demo",
        "PORT=0",
        "--old-file=pyproject.toml",
        f"VENV={installed_venv}",
    ]
    demo = start(running_demo(command))
    assert_all_is_running(demo, "-server")
    with demo.shopper() as shopper:
        shopper.add([("MUG", 1)])
        shopper.submit(f"{shopper.place_order()}pay/")
    wait_until(lambda: "Receipt for order" in demo.output)  # So the worker has started too.
    assert demo.output.lstrip().startswith("The shop is open")
    assert "warning" not in demo.output.lower()

    demo.process.terminate()
    demo.process.wait(PATIENCE)

    assert_all_ends(demo)
    assert "The demo has stopped." in demo.output


@pytest.mark.oldest
def test_without_redis_it_says_so_and_works_until_ctrl_c(start, tmp_path):
    demo = start(running_demo(PATH=str(tmp_path)))
    assert "runs on fakeredis" in demo.output
    assert_all_is_running(demo, "fake_redis")
    with demo.shopper() as shopper:
        shopper.add([("MUG", 1)])
        shopper.submit(f"{shopper.place_order()}pay/")
    wait_until(lambda: "1 x Stoneware mug" in demo.output)

    os.killpg(demo.process.pid, signal.SIGINT)  # As a terminal does.

    assert demo.process.wait(PATIENCE) == 0
    assert_all_ends(demo)
    assert "Traceback" not in demo.output


def test_it_uses_the_given_redis_and_leaves_nothing_even_when_killed(start):
    server = start(RedisServer())
    url = f"redis://127.0.0.1:{server.port}/4"
    demo = start(running_demo(REDIS_URL=url, CELERY_BROKER_URL="memory://"))
    assert not any("-server" in process for process in demo.processes())
    with demo.shopper() as shopper:
        shopper.add([("MUG", 1)])
    wait_until(lambda: server.client.info("keyspace").keys() == {"db4", "db5"})
    with redis.Redis.from_url(url) as locks:
        assert all(b"distlock" in key for key in locks.scan_iter())

    demo.process.kill()

    assert_all_ends(demo)
    assert server.client.ping()


def test_a_busy_port_gets_a_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        refused = manage(tmp_path, "demo", "--port", port)
    assert refused.returncode == 1
    assert f"Cannot listen on port {port}: address already in use." in refused.stderr
    assert "make demo PORT=N" in refused.stderr


def test_two_demos_share_a_browser_and_a_deleted_product_stays_deleted(start, demo, browser):
    second = start(running_demo())
    page = start(browser.new_context(base_url=demo.url)).new_page()
    log_in(page, demo.username, demo.password)
    page.goto("/")
    page.locator("#MUG").get_by_role("button").click()
    page.get_by_role("link", name="Cart 1").click()

    other = page.context.new_page()
    log_in(other, second.username, second.password, second.url)
    other.goto(f"{second.url}/admin/demo_shop/product/LAMP/delete/")
    other.get_by_role("button", name="Yes").click()
    expect(other.locator(".messagelist")).to_contain_text("deleted")

    page.get_by_role("button", name="Place order").click()
    expect(page.get_by_role("timer")).to_be_visible()
    page.goto("/admin/")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()

    second.restart()
    with second.shopper() as shopper:
        shelf = shopper.get("/").text
    assert ("Stoneware mug" in shelf, "The last lamp" in shelf) == (True, False)


def test_a_second_demo_cannot_share_the_database(demo):
    refused = demo.manage("demo", "--port", 0)
    assert refused.returncode == 1
    assert f"already running, on {demo.url}" in refused.stderr


@pytest.mark.parametrize(
    "command", ["check --fail-level WARNING", "migrate", "makemigrations --check"]
)
def test_ordinary_commands_need_no_redis(tmp_path, command):
    done = manage(tmp_path, *command.split())
    assert done.returncode == 0, done.stderr


@pytest.fixture
def installed_venv(tmp_path):
    """A folder that make takes for an up-to-date environment, and that runs this one's Python."""
    (tmp_path / "bin").mkdir()
    python = tmp_path / "bin/python"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    (tmp_path / "bin/pip").touch()
    (tmp_path / ".installed-demo").touch()
    return tmp_path
