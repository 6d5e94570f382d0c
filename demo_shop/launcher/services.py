"""The demo's servers."""

import shutil
import socket
import sys

import httpx
import redis
from django.core.management import CommandError

from demo_shop import state
from demo_shop.launcher.processes import Supervisor

HOST = "127.0.0.1"
PROCESSES = 4
THREADS = 8


def listen(port: int) -> socket.socket:
    """The web server's socket. Taking it first refuses a busy port before anything starts."""
    try:
        return socket.create_server((HOST, port), backlog=2048)
    except OSError as error:
        problem = str(error.strerror).partition(" (")[0].lower()
        raise CommandError(
            f"Cannot listen on port {port}: {problem}. "
            "Choose another with `make demo PORT=N` or `manage.py demo --port N`."
        ) from None


def find_redis() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def start_redis(supervisor: Supervisor) -> str:
    """Start a private server, or fakeredis if none is installed, and return its URL."""
    with socket.create_server((HOST, 0)) as probe:
        port = str(probe.getsockname()[1])
    if program := find_redis():
        files = ["--dir", str(state.FOLDER), "--logfile", "redis.log", "--save", ""]
        command = [program, "--bind", HOST, "--port", port, *files]
    else:
        command = [sys.executable, "-m", "demo_shop.launcher.fake_redis", HOST, port]
    supervisor.start({"Redis": command})
    url = f"redis://{HOST}:{port}/0"
    supervisor.wait_for("Redis", lambda: redis_problem(url) is None)
    return url


def redis_problem(url: str) -> Exception | None:
    try:
        with redis.Redis.from_url(url) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        return error
    return None


def start_shop(supervisor: Supervisor, listener: socket.socket, url: str) -> None:
    web = (
        f"gunicorn demo_shop.wsgi --bind fd://{listener.fileno()} --workers {PROCESSES} "
        f"--threads {THREADS} --preload --keep-alive 0 --graceful-timeout 3 --log-level warning "
        "--no-control-socket"
    )
    celery = "celery --app demo_shop.celery --quiet"
    worker = (
        f"{celery} worker --pool threads --concurrency 4 "
        "--without-gossip --without-mingle --without-heartbeat"
    )
    beat = f"{celery} beat --scheduler celery.beat:Scheduler"
    programs = {"The web server": web, "The Celery worker": worker, "Celery beat": beat}
    supervisor.start(
        {name: [sys.executable, "-m", *line.split()] for name, line in programs.items()},
        fds=[listener.fileno()],
    )
    supervisor.wait_for("The web server", lambda: _answers(url))


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/admin/login/", timeout=1, trust_env=False).is_success
    except httpx.TransportError:
        return False
