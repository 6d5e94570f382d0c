"""Private Redis, PostgreSQL and MariaDB servers on loopback, for tests and benchmarks."""

import glob
import importlib.util
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import redis

from tests.support.waiting import wait_until


class NotInstalled(Exception):
    """A server program or its driver is absent."""


def free_port():
    """A free port below the ephemeral range, so no client socket takes it before its server."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def find_program(*names):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"))]
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    raise NotInstalled(f"{names[0]} is not installed")


class Server:
    """A process with a scratch folder and a port. Use it as a context manager."""

    user = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="distlock-"))
        self.process = None

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Fill the folder before the first start."""

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, user=self.user
            )
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def run(self, *command):
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, user=self.user)

    def succeeds(self, *command):
        return subprocess.run(command, capture_output=True).returncode == 0


class RedisServer(Server):
    """`REDIS_SERVER` in the environment picks another build, such as Valkey's."""

    def __init__(self, *options):
        super().__init__()
        self.options = [str(option) for option in options]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)

    def program(self):
        return os.environ.get("REDIS_SERVER") or find_program("redis-server", "valkey-server")

    def command(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [self.program(), *address, "--save", "", *self.options]

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def wipe(self):
        self.client.flushall()

    def listeners(self):
        return len(self.client.pubsub_channels())

    def caches(self, url=None, **options):
        """A `CACHES` setting for this server."""
        backend = "django_redis.cache.RedisCache"
        return {"default": {"BACKEND": backend, "LOCATION": url or self.url, "OPTIONS": options}}


class PostgresServer(Server):
    """`durable` keeps fsync on, as a benchmark should."""

    stop_signal = signal.SIGQUIT

    def __init__(self, durable=False):
        super().__init__()
        self.durable = durable
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.settings = {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "NAME": "postgres",
            "USER": "postgres",
        }

    def prepare(self):
        initdb = find_program("initdb")
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        self.run(initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")

    def command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [find_program("postgres"), "-D", "data", *address, "-c", f"fsync={self.durable}"]

    def is_ready(self):
        return self.succeeds(find_program("pg_isready"), "-h", "127.0.0.1", "-p", str(self.port))

    def query(self, sql):
        return subprocess.check_output(
            [find_program("psql"), self.url, "-Atc", sql], text=True
        ).strip()

    def new_database(self):
        """The settings of a further database, which has no tables."""
        name = _new_name()
        self.run(find_program("createdb"), "-h127.0.0.1", f"-p{self.port}", "-Upostgres", name)
        return self.settings | {"NAME": name}


class PostgresReplica(PostgresServer):
    """A streaming standby of a `PostgresServer`, which applies each commit `delay` seconds late."""

    def __init__(self, primary, delay=0, name="replica"):
        super().__init__()
        self.primary, self.delay, self.name = primary, delay, name

    def prepare(self):
        if user := self.primary.user:
            self.user = user
            shutil.chown(self.folder, user)
        source = ["-h127.0.0.1", f"-p{self.primary.port}", "-Upostgres"]
        copy = ["-Ddata", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.run(find_program("pg_basebackup"), *source, *copy)

    def command(self):
        delay = f"recovery_min_apply_delay={self.delay * 1000}"
        return [*super().command(), "-c", delay, "-c", f"cluster_name={self.name}"]

    def pause_replay(self):
        """From now on it shows the rows as they are at this moment."""
        position = self.primary.query("SELECT pg_current_wal_lsn()")
        wait_until(lambda: self.query(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == "t")
        self.query("SELECT pg_wal_replay_pause()")
        wait_until(lambda: self.query("SELECT pg_get_wal_replay_pause_state()") == "paused")


class PgBouncer(Server):
    """A pool in transaction mode, in front of a `PostgresServer`."""

    def __init__(self, postgres, size=4):
        super().__init__()
        self.postgres, self.size = postgres, size
        self.settings = postgres.settings | {"PORT": self.port, "DISABLE_SERVER_SIDE_CURSORS": True}

    def prepare(self):
        find_program("pgbouncer")
        self.user = self.postgres.user
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =",
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {self.size}",
            "server_login_retry = 0.2\nserver_round_robin = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        self.folder.chmod(0o755)

    def command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]

    is_ready = PostgresServer.is_ready


class MariaDBServer(Server):
    def __init__(self, durable=False):
        super().__init__()
        self.options = [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
            f"--innodb-flush-log-at-trx-commit={int(durable)}",
            *([] if durable else ["--debug-no-sync"]),
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        self.settings = {
            "ENGINE": "django.db.backends.mysql",
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "NAME": "distlock",
            "USER": "root",
        }

    def prepare(self):
        installer = find_program("mariadb-install-db")
        if not importlib.util.find_spec("MySQLdb"):
            raise NotInstalled("mysqlclient is not installed")
        self.run(installer, *self.options, "--auth-root-authentication-method=normal")

    def command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"]
        return [find_program("mariadbd"), *self.options, *address]

    def is_ready(self):
        return self._create("distlock")

    def new_database(self):
        name = _new_name()
        assert self._create(name)
        return self.settings | {"NAME": name}

    def address(self):
        return ["--no-defaults", "-h127.0.0.1", f"-P{self.port}", "-uroot"]

    def query(self, sql):
        command = [find_program("mariadb"), *self.address(), "-N", "distlock"]
        return subprocess.check_output(command, input=sql, text=True).strip()

    def _create(self, name):
        create = f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb4"
        return self.succeeds(find_program("mariadb"), *self.address(), "-e", create)


class SQLiteFile:
    """A database file, set up as the docs advise for several processes."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="distlock-"))
        self.settings = {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": str(self.folder / "db.sqlite3"),
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF",
            },
        }
        return self

    def __exit__(self, *exc_info):
        shutil.rmtree(self.folder)

    def new_database(self):
        return self.settings | {"NAME": str(self.folder / f"{_new_name()}.sqlite3")}


def _new_name():
    return f"db_{uuid.uuid4().hex}"


DATABASE_SERVERS = {"sqlite": SQLiteFile, "postgresql": PostgresServer, "mariadb": MariaDBServer}
