"""Private Redis deployments of several servers: replicas, Sentinel and Cluster."""

import signal
import socket
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.support.servers import RedisServer, free_port
from tests.support.waiting import PATIENCE, wait_until

SERVICE = "locks"
SLOTS = 16384


class Node(RedisServer):
    def __init__(self, *options, port=None):
        super().__init__("--repl-diskless-sync-delay", 0, *options)
        self.port = port or self.port
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.address = ("127.0.0.1", self.port)
        self.client = redis.Redis(
            *self.address,
            decode_responses=True,
            protocol=2,
            socket_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 1),  # A failover cuts every client.
        )

    def freeze(self):
        """Stop as by SIGSTOP: connections stay open, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def start(self):
        (self.folder / "dump.rdb").unlink(missing_ok=True)  # A replica stores what it is sent.
        super().start()

    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def calls_of(self, command):
        return self.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]

    def await_replicas(self, count, key="probe"):
        """Wait until that many replicas have all that was written so far. `key` is scratch."""

        def acknowledged():
            # WAIT can count a new replica that is not yet being sent any writes.
            info = self.client.info("replication")
            streaming = sum(
                info[f"slave{n}"]["offset"] > 1 for n in range(info["connected_slaves"])
            )
            # WAIT covers only what precedes its own connection's last write.
            pipeline = self.client.pipeline(transaction=False)
            pipeline.set(key, 1).delete(key)
            return min(streaming, pipeline.wait(count, 100).execute()[-1]) >= count

        wait_until(acknowledged)


class Deployment:
    def __enter__(self):
        with ExitStack() as stack:
            self._stack = stack
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def add(self, server):
        return self._stack.enter_context(server)


class Replicated(Deployment):
    def __init__(self, replicas=1):
        self._size = 1 + replicas

    def start(self):
        # Sentinel promotes the first of them that it can.
        self.nodes = [self.add(Node("--replica-priority", 1 + n)) for n in range(self._size)]
        self.follow(self.nodes[0])
        self.nodes[0].await_replicas(self._size - 1)

    @property
    def primary(self):
        return self.nodes[0]

    @property
    def replicas(self):
        primary = self.primary
        return [node for node in self.nodes if node is not primary]

    def follow(self, primary):
        """Make every other node a replica of this one."""
        primary.client.replicaof("NO", "ONE")
        for node in self.nodes:
            if node is not primary:
                node.client.replicaof(*primary.address)

    def caches(self, **options):
        return self.primary.caches(**options)


class Sentinel(Node):
    def __init__(self, primary, down_after):
        super().__init__()
        self._lines = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} {int(down_after * 1000)}",
            f"sentinel failover-timeout {SERVICE} 5000",
        ]

    def prepare(self):
        (self.folder / "sentinel.conf").write_text("\n".join(self._lines))

    def command(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [self.program(), "sentinel.conf", "--sentinel", *address]


class Watched(Replicated):
    """Replicas under one sentinel, which needs no election and so acts in a known time."""

    def __init__(self, replicas=1, down_after=1.0):
        super().__init__(replicas)
        self._down_after = down_after

    def start(self):
        super().start()
        self.sentinel = self.add(Sentinel(self.nodes[0], self._down_after))
        wait_until(self._replicas_are_known)

    @property
    def primary(self):
        _, port = self.sentinel.client.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", SERVICE)
        return self._node_at(port)

    def fail_over(self):
        """A manual failover, which leaves the old primary taking writes. Returns the new one."""
        old = self.primary

        def accepted():
            with suppress(redis.ResponseError):  # No replica looks fit yet.
                return self.sentinel.client.execute_command("SENTINEL", "FAILOVER", SERVICE)

        wait_until(accepted, interval=0.1)
        return self.successor_of(old)

    def successor_of(self, old):
        wait_until(lambda: self.primary is not old)
        return self.primary

    def heal(self):
        """Do at once what Sentinel would do in ten seconds or so."""

        def healed():
            # A failover may begin at any moment, and must be left to finish.
            state = self.sentinel.client.sentinel_masters()[SERVICE]
            if state["flags"] != "master":
                return False
            primary = self._node_at(state["port"])
            self.follow(primary)
            links = [node.client.info("replication") for node in self.nodes if node is not primary]
            synced = all(link.get("master_link_status") == "up" for link in links)
            return synced and self._replicas_are_known()

        wait_until(healed, interval=0.05)

    def caches(self, sentinels=None, **options):
        sentinel_options = {
            "CLIENT_CLASS": "django_redis.client.SentinelClient",
            "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
            "SENTINELS": [server.address for server in sentinels or [self.sentinel]],
        }
        return self.nodes[0].caches(f"redis://{SERVICE}/0", **sentinel_options | options)

    def _node_at(self, port):
        return next(node for node in self.nodes if node.port == port)

    def _replicas_are_known(self):
        replicas = self.sentinel.client.sentinel_slaves(SERVICE)
        fit = [replica for replica in replicas if replica["flags"] == "slave" and replica["runid"]]
        return len(fit) == len(self.nodes) - 1


def _port_with_bus():
    """Redis 6.2 has no `cluster-port`: a node's bus is always 10,000 above its port."""
    while True:
        bus = free_port()
        if bus >= 20_000:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", bus - 10_000))
                return bus - 10_000


class ClusterNode(Node):
    def __init__(self, node_timeout, *options):
        super().__init__(
            *("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"),
            *("--cluster-node-timeout", int(node_timeout * 1000)),
            *("--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", 0),
            *options,
            port=_port_with_bus(),
        )

    def cluster(self, *arguments):
        return self.client.execute_command("CLUSTER", *arguments)

    @property
    def id(self):
        return self.cluster("MYID")

    def slot_map(self):
        """Each range of slots with its primary's port, and the number of its replicas."""
        return sorted((*row[:2], row[2][1], len(row) - 3) for row in self.cluster("SLOTS"))


class Cluster(Deployment):
    """Equal shards. With the default `node_timeout`, no node is ever declared dead."""

    def __init__(self, shards=3, node_timeout=600, options=()):
        self._shards, self._node_options = shards, (node_timeout, *options)

    def start(self):
        self.nodes = [self.add(ClusterNode(*self._node_options)) for _ in range(self._shards)]
        for position, node in enumerate(self.nodes):
            node.cluster("SET-CONFIG-EPOCH", position + 1)
            first, end = (SLOTS * edge // self._shards for edge in (position, position + 1))
            node.cluster("ADDSLOTS", *range(first, end))
        for position, node in enumerate(self.nodes):
            for other in self.nodes[:position]:
                node.cluster("MEET", *other.address)
        self.settle()

    def add_replica(self, primary):
        replica = self.add(ClusterNode(*self._node_options))
        for node in self.nodes:
            replica.cluster("MEET", *node.address)
        self.nodes.append(replica)
        ids = [node.id for node in self.nodes]
        wait_until(lambda: all(id in node.cluster("NODES") for node in self.nodes for id in ids))
        replica.cluster("REPLICATE", primary.id)
        self.await_replica_of(primary)
        # Only nodes that know it for a replica will vote for it.
        wait_until(lambda: all(node.cluster("REPLICAS", primary.id) for node in self.nodes))
        return replica

    def await_replica_of(self, primary):
        keys = (f"probe{number}" for number in count())
        primary.await_replicas(1, next(key for key in keys if self.owner_of_key(key) is primary))

    def owner_of_key(self, key):
        return self.owner_of(key_slot(key.encode()))

    def settle(self):
        """Without required coverage, a node says `ok` before it has heard of the others' slots."""
        signs = ("cluster_state:ok", f"cluster_slots_ok:{SLOTS}")
        wait_until(
            lambda: all(sign in node.cluster("INFO") for node in self.nodes for sign in signs)
        )

    def owner_of(self, slot):
        ranges = self.nodes[0].slot_map()
        port = next(port for first, last, port, _ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def moving(self, slot, target):
        """The slot is migrating inside the block, and its keys move as the block ends."""
        source = self.owner_of(slot)
        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        try:
            yield
        finally:
            while keys := source.cluster("GETKEYSINSLOT", slot, 100):
                source.client.migrate(*target.address, keys, 0, PATIENCE * 1000)
            for node in dict.fromkeys([target, source, *self.nodes]):
                if node.is_primary():
                    node.cluster("SETSLOT", slot, "NODE", target.id)

    def caches(self, url=None, **options):
        factory = "django_distlock.cluster.ConnectionFactory"
        return self.nodes[0].caches(url, CONNECTION_FACTORY=factory, **options)
