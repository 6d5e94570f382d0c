"""A private RabbitMQ. It, its Erlang node and their port mapper listen on loopback only."""

import os
import shutil
import socket
import subprocess

from tests.support.servers import NotInstalled, Server, find_program, free_port
from tests.support.waiting import PATIENCE, wait_until

# Debian's /usr/sbin has a wrapper that would change to the system's user and folders.
_DEBIAN = "/usr/lib/rabbitmq/bin"
_LOOPBACK = "{127,0,0,1}"


class _PortMapper(Server):
    """Erlang would start one of its own, on every interface, and leave it running."""

    def command(self):
        return [find_program("epmd"), "-address", "127.0.0.1", "-port", str(self.port)]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class RabbitMQServer(Server):
    def __init__(self):
        super().__init__()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self._mapper = _PortMapper()

    def __exit__(self, *exc_info):
        super().__exit__()
        self._mapper.__exit__()

    def prepare(self):
        self._program = shutil.which("rabbitmq-server", path=f"{_DEBIAN}:{os.environ['PATH']}")
        if not self._program:
            raise NotInstalled("rabbitmq-server is not installed")
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        (self.folder / "plugins").write_text("[].\n")
        self._mapper.start()

    def start(self):
        erlang = [
            "-start_epmd false -noinput",
            f"-kernel inet_dist_use_interface {_LOOPBACK}",
            "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",  # Idle schedulers would spin.
        ]
        variables = {
            "HOME": self.folder,
            "ERL_EPMD_PORT": self._mapper.port,
            "ERL_FLAGS": " ".join(erlang),  # Also for the helper nodes that it starts.
            "RABBITMQ_ALLOW_INPUT": 1,  # Its script then becomes the server, rather than a parent.
            "RABBITMQ_NODENAME": f"distlock-{self.port}@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": self.folder / "absent",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.folder / "absent",
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder,
            "RABBITMQ_LOGS": "-",
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        log = self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [self._program], stdout=output, stderr=output, cwd=self.folder, env=environment
            )
        wait_until(
            lambda: self.process.poll() is not None or "startup complete" in log.read_text(),
            timeout=3 * PATIENCE,
        )
        if self.process.poll() is not None:
            raise RuntimeError(f"RabbitMQ did not start:\n{log.read_text()}")
