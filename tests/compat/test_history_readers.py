"""The manual's three readers, through every kind of reconnect. Each has seen 100 messages and misses 20."""

import os
import sys

import pytest
import servers
from middlebox import Middlebox
from support import CLIENTS, HOST, SERVER, background, connect, eventually
from upstreams import MASTER_NAME, OPEN, call, linked, status, url, watched_pair

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has history")

EXAMPLES = {
    "redis-py": [sys.executable, "follow.py"],
    "ioredis": ["node", "follow-ioredis.js"],
    "node-redis": ["node", "follow-node-redis.js"],
}
KEEPS = ("--history", "orders 1000 600")
SHARES = (*KEEPS, "--history-store", "upstream")
# No server has this port, so the balancer hangs up.
NOWHERE = 0


class Reader:
    """One of the examples, behind a balancer."""

    def __init__(self, stack, example, output):
        self.balancer, self.output = stack.enter_context(Middlebox(NOWHERE)), output
        command = [*example, url(self.balancer.port), "orders"]
        environment = os.environ | {"NODE_PATH": f"{CLIENTS}/node/node_modules"}
        file = stack.enter_context(output.open("w"))
        stack.enter_context(background(command, cwd=servers.ROOT / "docs/examples", env=environment, stdout=file))

    def reads(self, last):
        eventually(lambda: str(last) in self.output.read_text().split(), f"message {last}")
        return self.output.read_text().split()

    def sees_a_hundred(self, node):
        """After that it stays away, once it has lost its connection."""
        self.balancer.target = node.port
        publish(node, range(100))
        self.reads(99)
        self.balancer.target = NOWHERE

    def returns_to(self, node):
        """All that it has printed, once it has had a live message too."""
        self.balancer.target = node.port
        self.reads(119)
        publish(node, [120])
        return self.reads(120)


def publish(node, numbers):
    with connect(node.port) as client:
        for number in numbers:
            client.publish("orders", number)


ALL = [str(number) for number in range(121)]


@pytest.fixture(params=EXAMPLES)
def reader(request, stack, tmp_path):
    return Reader(stack, EXAMPLES[request.param], tmp_path / "output")


@pytest.fixture
def peer():
    return "redis"


@pytest.fixture
def relay(start, upstream):
    return lambda: linked(start("--upstream", url(upstream.port), *SHARES))


def test_a_server_restarts(start, reader, tmp_path):
    flags = (*KEEPS, "--history-file", tmp_path / "history")
    server = start(*flags)
    reader.sees_a_hundred(server)
    assert call(server.port, "CLIENT", "KILL", "TYPE", "pubsub") == 1
    publish(server, range(100, 110))
    server.process.terminate()
    assert server.process.wait() == 0
    server = start(*flags)
    publish(server, range(110, 120))
    assert reader.returns_to(server) == ALL


def test_every_relay_is_killed(relay, reader):
    first, other = relay(), relay()
    reader.sees_a_hundred(first)
    first.process.kill()
    publish(other, range(100, 120))
    other.process.kill()
    assert reader.returns_to(relay()) == ALL


def test_the_link_drops(relay, upstream, reader):
    only = relay()
    reader.sees_a_hundred(only)
    assert call(upstream.port, "CLIENT", "KILL", "TYPE", "pubsub")
    eventually(lambda: status(only)["reconnects"] == 1, "a new link")
    publish(only, range(100, 120))
    assert reader.returns_to(only) == ALL


def test_the_reader_lands_on_another_relay(relay, reader):
    first, other = relay(), relay()
    reader.sees_a_hundred(first)
    assert call(first.port, "CLIENT", "KILL", "TYPE", "pubsub") == 1
    publish(first, range(100, 120))
    assert reader.returns_to(other) == ALL


def test_a_sentinel_fails_over(start, stack, reader, tmp_path):
    master, replica, sentinel = watched_pair(stack, "redis", tmp_path, "secret")
    seed = url(sentinel.port, ":secret@")
    relay = linked(start("--upstream", seed, "--upstream-sentinel-master", MASTER_NAME, *OPEN, *SHARES))
    reader.sees_a_hundred(relay)
    assert call(relay.port, "CLIENT", "KILL", "TYPE", "pubsub") == 1
    publish(relay, range(100, 110))
    key = "__aecast__:history:{#orders}"
    eventually(lambda: call(replica.port, "XLEN", key, password="secret") == 110, "the replica")
    master.process.kill()
    eventually(lambda: status(relay)["address"] == f"{HOST}:{replica.port}", "the failover")
    publish(linked(relay), range(110, 120))
    # Nobody can tell whether the replica had everything, so the reader is told that it may not.
    assert reader.returns_to(relay) == [*ALL[:110], "(gap)", *ALL[110:]]
