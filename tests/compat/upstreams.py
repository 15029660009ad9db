"""Real upstreams for the relay's tests, and traffic whose order and completeness can be checked."""

import threading
from contextlib import ExitStack, contextmanager

import redis
import servers
from support import DEADLINE_SECONDS, HOST, connect, eventually

SLOTS = 16384
MASTER_NAME = "broker"
# A relay that has a login at its upstream, and no password of its own, starts only with this.
OPEN = ("--user", "default", "on", "nopass", "~*", "&*", "+@all")
QUICK_SYNC = ("--repl-diskless-sync-delay", "0")
# For a relay whose clients have to wait out a restart or a failover, however slow the machine is.
PATIENT = ("--upstream-timeout", DEADLINE_SECONDS)


def url(port, login="", scheme="redis"):
    return f"{scheme}://{login}{HOST}:{port}"


def call(port, *words, **options):
    """One command on a connection of its own, with the reply as it came."""
    with Wire(port, **options) as wire:
        return wire.call(*words)


def status(relay):
    with connect(relay.port) as client:
        return {name.removeprefix("upstream_"): value for name, value in client.info("upstream").items()}


def linked(relay):
    def is_linked():
        now = status(relay)
        return now["state"] == "up" and now["shards_up"] == now["shards"]

    eventually(is_linked, "the relay's links")
    return relay


def joined(relay):
    """Waits for the side link too, on which the relay hears the others."""
    eventually(lambda: status(linked(relay))["counts"] == "exact", "the relay to join the others")
    return relay


class Wire(ExitStack):
    """A RESP2 connection with no logic of its own. Errors are values, and the end of the stream is None."""

    def __init__(self, port, **options):
        super().__init__()
        self.connection = redis.Connection(HOST, port, protocol=2, socket_timeout=DEADLINE_SECONDS, **options)
        self.connection.connect()
        self.callback(self.connection.disconnect)

    def send(self, *commands):
        self.connection.send_packed_command(self.connection.pack_commands(commands))

    def read(self):
        try:
            return self.connection.read_response()
        except redis.ResponseError as error:
            return error
        except redis.ConnectionError:
            return None

    def call(self, *words):
        try:
            self.send(words)
        except redis.ConnectionError:
            return None
        return self.read()

    def subscribe(self, verb, *names):
        self.send((verb, *names))
        assert [self.read()[:2] for _ in names] == [[verb.encode(), name.encode()] for name in names]
        return self

    def payloads(self, last=None):
        """What it hears up to the payload `last`, or to the end of the stream."""
        heard = []
        while (message := self.read()) is not None and message[-1] != last:
            heard.append(message[-1])
        assert (message is None) == (last is None), "the subscriber was disconnected"
        return heard


class Publisher(threading.Thread):
    """Pipelines numbered messages for the length of a `with` block, and notes which were accepted.

    If it is closed it notes that among its errors, as None, and connects again.
    """

    BURST = 20

    def __init__(self, port, verb, channel, name):
        super().__init__()
        self.wire, self.request, self.label = Wire(port), (verb, channel), name
        self.accepted, self.errors, self.sent = [], [], 0
        self.stopping = threading.Event()

    def run(self):
        while not self.stopping.wait(0.005):
            burst = [f"{self.label}:{self.sent + n}".encode() for n in range(self.BURST)]
            self.sent += self.BURST
            self.wire.send(*[(*self.request, payload) for payload in burst])
            for payload in burst:
                reply = self.wire.read()
                if isinstance(reply, int):
                    self.accepted.append(payload)
                else:
                    self.errors.append(reply)
                if reply is None:
                    break

    def goes_on(self, messages=200):
        goal = len(self.accepted) + messages
        eventually(lambda: len(self.accepted) >= goal, f"accepted publishes (errors: {self.errors[-1:]})")

    def own(self, heard):
        """Its messages among `heard`, which must be in order and without a repeat."""
        own = [payload for payload in heard if payload.startswith(f"{self.label}:".encode())]
        numbers = [int(payload.split(b":")[1]) for payload in own]
        assert numbers == sorted(set(numbers))
        return own

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.join()
        self.wire.close()


class Cluster:
    """Three masters with a replica each. `replicas[n]` follows `masters[n]`."""

    def __init__(self, stack, peer, bounds=(0, SLOTS // 3, 2 * SLOTS // 3, SLOTS)):
        def node():
            bus = str(servers.free_port())
            flags = ("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000")
            return stack.enter_context(servers.running(peer, *flags, *QUICK_SYNC)), bus

        self.nodes, buses = zip(*(node() for _ in range(6)), strict=True)
        self.masters, self.replicas = self.nodes[:3], self.nodes[3:]
        for n, master in enumerate(self.masters):
            call(master.port, "CLUSTER", "ADDSLOTSRANGE", bounds[n], bounds[n + 1] - 1)
        for n, node in enumerate(self.nodes):
            call(node.port, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        for n, node in enumerate(self.nodes):
            for other, bus in zip(self.nodes[:n], buses, strict=False):
                call(node.port, "CLUSTER", "MEET", HOST, other.port, bus)
        for master, replica in zip(self.masters, self.replicas, strict=True):
            follow = (replica.port, "CLUSTER", "REPLICATE", self.id_of(master))
            eventually(lambda follow=follow: call(*follow) == b"OK", "a replica to know its master")
        eventually(self.is_whole, "the cluster to form")
        # The short timeout has made the gossip quick. From now on a slow node must not pass for a dead one.
        self.set_node_timeout(DEADLINE_SECONDS)

    def set_node_timeout(self, seconds):
        for node in self.nodes:
            assert call(node.port, "CONFIG", "SET", "cluster-node-timeout", seconds * 1000) == b"OK"

    def is_whole(self):
        infos = [call(node.port, "CLUSTER", "INFO") for node in self.nodes]
        listings = [call(node.port, "CLUSTER", "NODES") for node in self.nodes]
        return (
            all(b"cluster_state:ok" in info for info in infos)
            and all(listing.count(b"slave") == 3 for listing in listings)
            and all(listing.count(b" connected") == 6 and b"handshake" not in listing for listing in listings)
            and all(is_in_sync(replica) for replica in self.replicas)
        )

    @staticmethod
    def id_of(node):
        return call(node.port, "CLUSTER", "MYID")

    def slot_of(self, channel):
        return call(self.nodes[-1].port, "CLUSTER", "KEYSLOT", channel)

    def channel_at(self, n, prefix="shard"):
        """A channel that `masters[n]` serves at first."""
        names = (f"{prefix}-{number}" for number in range(100))
        return next(name for name in names if self.slot_of(name) * 3 // SLOTS == n)

    @contextmanager
    def migrating(self, channel, source, target):
        slot = ("CLUSTER", "SETSLOT", self.slot_of(channel))
        assert call(target.port, *slot, "IMPORTING", self.id_of(source)) == b"OK"
        assert call(source.port, *slot, "MIGRATING", self.id_of(target)) == b"OK"
        yield
        assert call(target.port, *slot, "NODE", self.id_of(target)) == b"OK"
        call(source.port, *slot, "NODE", self.id_of(target))
        for node in self.nodes:
            eventually(lambda node=node: self.owner_of(slot[2], node) == target.port, "every node to hear of it")

    @staticmethod
    def owner_of(slot, node):
        """The port of the slot's master, as far as `node` knows."""
        ranges = call(node.port, "CLUSTER", "SLOTS")
        return next((master[1] for first, last, master, *_ in ranges if first <= slot <= last), None)


def is_in_sync(replica, **options):
    return b"master_link_status:up" in call(replica.port, "INFO", "replication", **options)


def watched_pair(stack, peer, folder, password):
    """A master, its replica, and a Sentinel that is ready to fail over."""
    flags = ("--requirepass", password, "--masterauth", password, *QUICK_SYNC)
    master = stack.enter_context(servers.running(peer, *flags))
    replica = stack.enter_context(servers.running(peer, *flags, "--replicaof", HOST, str(master.port)))
    eventually(lambda: is_in_sync(replica, password=password), "the replica")
    settings = [f"monitor {MASTER_NAME} {HOST} {master.port} 1", f"auth-pass {MASTER_NAME} {password}"]
    settings += [f"down-after-milliseconds {MASTER_NAME} 2000", f"failover-timeout {MASTER_NAME} 5000"]
    file = folder / "sentinel.conf"
    file.write_text("".join(f"sentinel {line}\n" for line in settings))
    sentinel = stack.enter_context(servers.running(peer, str(file), "--sentinel"))

    def knows_replica():
        return any(b"ok" in fields for fields in call(sentinel.port, "SENTINEL", "REPLICAS", MASTER_NAME))

    eventually(knows_replica, "the Sentinel to find the replica")
    return master, replica, sentinel
