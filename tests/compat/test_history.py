"""History and queue groups, through the ordinary callbacks of redis-py and node-redis."""

import os
import runpy
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import servers
from support import CLIENTS, HOST, SERVER, connect, eventually, run

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has history and queue groups")

KEEPS = ("--history", "kept.* 10000 600")


class Enough(Exception):
    """Ends a reader that would go on for ever."""


@pytest.fixture
def server(start):
    return start(*KEEPS, "--queue-groups", "yes")


def listen(stack, client, name):
    """Subscribes with a callback. Returns a function that gives all that the callback has had."""
    heard = []
    pubsub = stack.enter_context(client.pubsub())
    pubsub.subscribe(**{name: lambda message: heard.append(message["data"])})
    assert eventually(lambda: pubsub.get_message(timeout=0.1), "the confirmation")["type"] == "subscribe"

    def all_heard():
        pubsub.ping()
        eventually(lambda: pubsub.get_message(timeout=0.1), "the pong")
        return heard

    return all_heard


def test_the_last_message_comes_first(client, stack):
    for price in (1, 2):
        client.publish("kept.eur", price)
    heard = listen(stack, client, "__last__:kept.eur")
    assert client.publish("kept.eur", 3) == 1
    eventually(lambda: len(heard()) >= 2, "the messages")
    assert heard() == [b"2", b"3"]


def test_workers_take_turns(client, stack):
    workers = [listen(stack, client, "__group__:mailers:orders:new") for _ in range(2)]
    assert [client.publish("orders:new", job) for job in range(4)] == [1] * 4
    assert [heard() for heard in workers] == [[b"0", b"2"], [b"1", b"3"]]


def test_the_example_loses_and_repeats_nothing(server, admin, protocol):
    follow = runpy.run_path(servers.ROOT / "docs/examples/follow.py")["follow"]
    heard, gaps = [], []

    def handle(payload):
        if payload == "enough":
            raise Enough
        heard.append(int(payload))

    def read():
        url = f"redis://{HOST}:{server.port}?protocol={protocol}"
        with suppress(Enough):
            follow(url, "kept.orders", handle, lambda: gaps.append(len(heard)))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    for number in range(1000):
        if number % 200 == 100:
            eventually(lambda: admin.client_kill_filter(_type="pubsub"), "a reader to cut")
        admin.publish("kept.orders", number)
    admin.publish("kept.orders", "enough")
    eventually(lambda: not reader.is_alive(), "the last message")
    assert (heard, gaps) == (list(range(1000)), [])


def test_a_relay_keeps_what_is_published_at_its_upstream(start, upstream, stack):
    relay = start("--upstream", f"redis://{HOST}:{upstream.port}", *KEEPS)
    with connect(upstream.port) as publisher, connect(relay.port) as client:
        eventually(publisher.pubsub_numpat, "the rule's pattern")
        for number in range(3):
            publisher.publish("kept.orders", number)
        heard = listen(stack, client, "__since__:0:kept.orders")
        publisher.publish("kept.orders", 3)
        eventually(lambda: len(heard()) >= 4, "the messages")
        assert [message.partition(b"-")[2] for message in heard()] == [b"1 0", b"2 1", b"3 2", b"4 3"]


def test_node_redis(server):
    environment = {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": f"redis://{HOST}:{server.port}"}
    suite = Path(__file__).parent / "node/history/node-redis.js"
    output = run(["node", "--test-reporter=tap", "--test-force-exit", suite], env=os.environ | environment)
    assert "\n# pass 6\n# fail 0\n" in output
