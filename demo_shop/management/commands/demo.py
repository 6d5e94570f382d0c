import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import OperationalError, connection, transaction

from demo_shop import state
from demo_shop.catalogue import stock_the_shop
from demo_shop.launcher import services
from demo_shop.launcher.processes import Supervisor
from demo_shop.management.arguments import whole_number
from demo_shop.models import Product

USERNAME = "demo"

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_FAKEREDIS = """\
Neither redis-server nor valkey-server is on PATH, so this runs on fakeredis, an imitation.
The shop, its tasks, the admin and the flash sale work. Rates and waits say nothing about
Redis, and what needs INFO or WAIT, such as DISTLOCK["REPLICAS"], does not work."""

_WELCOME = """
The shop is open: {processes} web processes, a Celery worker and beat, on {database} and {redis}.

  Shop        {url}/
  Admin       {url}/admin/
  Username    {username}
  Password    {password}

In another terminal, try:

  {manage} flash_sale --buyers 200 --stock 50

Receipts are printed here. Press Ctrl-C to stop.
"""


class Command(BaseCommand):
    help = "Run the demo shop on loopback, with its Redis, web server, Celery worker and beat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--port", type=whole_number(0, 65535), default=8000, help="default 8000; 0 for any"
        )

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, _interrupt)
        try:
            with suppress(KeyboardInterrupt), state.claim() as note:
                self._run(port, note)
        except state.AlreadyRunning:
            where = state.running().get("DEMO_URL", "another port")
            raise CommandError(
                f"The demo is already running, on {where}. "
                "Stop it, or give this one a folder of its own with DEMO_DIR."
            ) from None
        self.stdout.write("\nThe demo has stopped.")

    def _run(self, port: int, note: TextIO) -> None:
        # Celery prefers variables such as CELERY_BROKER_URL, which would be another project's.
        env = {name: text for name, text in os.environ.items() if not name.startswith("CELERY_")}
        env["CELERY_SKIP_CHECKS"] = "1"  # This command has run them.
        with services.listen(port) as listener, Supervisor(env) as supervisor:
            url = f"http://{services.HOST}:{listener.getsockname()[1]}"
            redis_url, redis = self._provide_redis(supervisor)
            password = self._prepare_database()
            urls = {"DEMO_URL": url, "REDIS_URL": redis_url}
            if database_url := os.environ.get("DATABASE_URL"):
                urls["DATABASE_URL"] = database_url
            print(json.dumps(urls), file=note, flush=True)
            supervisor.env |= urls
            services.start_shop(supervisor, listener, url)
            welcome = _WELCOME.format(
                processes=services.PROCESSES,
                database=connection.display_name,
                redis=redis,
                url=url,
                username=USERNAME,
                password=password,
                manage=_manage_command(),
            )
            self.stdout.write(welcome)
            self.stdout.flush()
            supervisor.watch()

    def _provide_redis(self, supervisor: Supervisor) -> tuple[str, str]:
        """Return its URL, and what to call it."""
        if url := settings.REDIS_URL:
            if problem := services.redis_problem(url):
                raise CommandError(f"Cannot use the Redis in REDIS_URL: {problem}")
            return url, "the Redis in REDIS_URL"
        if services.find_redis():
            return services.start_redis(supervisor), "a private Redis"
        self.stdout.write(_FAKEREDIS, self.style.WARNING)
        return services.start_redis(supervisor), "fakeredis"

    def _prepare_database(self) -> str:
        """Return the admin's password."""
        try:
            connection.ensure_connection()
        except OperationalError as error:
            raise CommandError(f"Cannot use the database: {error}") from None
        call_command("migrate", verbosity=0)
        password = state.secret("admin-password")[:16]
        rights = {"is_active": True, "is_staff": True, "is_superuser": True}
        with transaction.atomic():
            admin, is_new = User.objects.update_or_create(username=USERNAME, defaults=rights)
            if is_new and not Product.objects.exists():  # After that, the shelf is the admin's.
                stock_the_shop()
        # Setting the same password again would sign the admin out.
        if not (admin.password and admin.check_password(password)):
            admin.set_password(password)
            admin.save()
        connection.close()
        return password


def _interrupt(*args: object) -> NoReturn:
    # A second signal, such as make's copy of the first, must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _manage_command() -> str:
    folder = [f"DEMO_DIR={state.FOLDER}"] if os.environ.get("DEMO_DIR") else []
    python = sys.executable.removeprefix(os.getcwd() + os.sep)
    return shlex.join([*folder, python, sys.argv[0]])
