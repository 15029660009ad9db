"""What clients cause by their conduits does not cost the link, even if the upstream runs all of it at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
from middlebox import Middlebox
from support import SERVER, eventually
from upstreams import Wire, call, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")
WORKERS = 60
# Each worker causes a sixteenth of the upstream's limit, for a subscriber of its own.
LIMIT = ("--client-output-buffer-limit", "pubsub 4mb 0 0")
SIZE = 256 * 1024
SCRIPT = "redis.call('PUBLISH', ARGV[1], string.rep('x', ARGV[2]))"
LIBRARY = f"#!lua name=jobs\nredis.register_function('report', function(KEYS, ARGV) {SCRIPT} end)"
CHANNELS = [f"job:{n}" for n in range(WORKERS)]


@pytest.fixture
def upstream(stack, peer):
    return stack.enter_context(servers.running(peer, *LIMIT, "--enable-debug-command", "yes"))


@pytest.fixture
def relay(start, upstream):
    return linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes"))


def connect_workers(stack, relay):
    workers = [stack.enter_context(Wire(relay.port)) for _ in range(WORKERS)]
    for worker in workers:
        worker.send(("MULTI",), ("GET", "k"), ("EXEC",))
        assert [worker.read() for _ in range(3)][-1] == [None]
    return workers


def stall(stack, upstream):
    stack.enter_context(Wire(upstream.port)).send(("DEBUG", "SLEEP", 0.5))


def lengths_heard(subscribers):
    with ThreadPoolExecutor(len(subscribers)) as pool:
        return [message and len(message[-1]) for message in pool.map(Wire.read, subscribers)]


@pytest.mark.parametrize("way", ["eval", "fcall", "transaction", "pipeline", "after-small-ones", "trusted"])
def test_scripts_that_publish_far_more_than_their_arguments(stack, upstream, relay, listen, way):
    call(upstream.port, "FUNCTION", "LOAD", LIBRARY)
    script = ("FCALL", "report", 0) if way == "fcall" else ("EVAL", SCRIPT, 0)
    subscribers = [listen(relay, "subscribe", channel) for channel in CHANNELS]
    workers = connect_workers(stack, relay)
    if way == "after-small-ones":
        for worker, channel in zip(workers, CHANNELS, strict=True):
            worker.call(*script, channel, 1)
        assert lengths_heard(subscribers) == [1] * WORKERS
    if way == "trusted":
        workers[0].send(*[(*script, "unheard", 1)] * 2000)
        assert [workers[0].read() for _ in range(2000)] == [None] * 2000

    stall(stack, upstream)
    for worker, channel in zip([workers[0]] * WORKERS if way == "pipeline" else workers, CHANNELS, strict=True):
        request = (*script, channel, SIZE)
        worker.send(*([("MULTI",), request, ("EXEC",)] if way == "transaction" else [request]))
    assert lengths_heard(subscribers) == [SIZE] * WORKERS
    assert status(relay)["losses"] == 0


def test_writes_that_cause_many_keyspace_events(stack, upstream, relay, listen):
    keys = [[f"{channel}:{n:0>1000}" for n in range(SIZE // 1024)] for channel in CHANNELS]
    for own in keys:
        call(upstream.port, "MSET", *[word for key in own for word in (key, "v")])
    call(upstream.port, "CONFIG", "SET", "notify-keyspace-events", "Kg")
    subscribers = [listen(relay, "psubscribe", f"__keyspace@0__:{channel}:*") for channel in CHANNELS]
    workers = connect_workers(stack, relay)

    # A paused request has been read whole, so all of them run together.
    call(upstream.port, "CLIENT", "PAUSE", 1000, "WRITE")
    for worker, own in zip(workers, keys, strict=True):
        worker.send(("DEL", *own))
    for subscriber, own in zip(subscribers, keys, strict=True):
        assert all(subscriber.read() for _ in own)
    assert status(relay)["losses"] == 0


def test_loans_outlast_a_long_pause(start, stack, upstream, listen):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes", "--upstream-timeout", 3))
    subscribers = [listen(relay, "subscribe", channel) for channel in CHANNELS[:3]]
    workers = connect_workers(stack, relay)
    payload = b"x" * 3 * 2**20
    call(upstream.port, "CLIENT", "PAUSE", 4500, "WRITE")
    for worker, channel in zip(workers, CHANNELS[:3], strict=False):
        worker.send(("MULTI",), ("GET", "k"), ("PUBLISH", channel, payload), ("EXEC",))
    assert lengths_heard(subscribers) == [len(payload)] * 3
    assert status(relay)["losses"] == 0


def test_a_conduit_that_the_network_drops_keeps_no_room_for_ever(start, stack, upstream, listen):
    network = stack.enter_context(Middlebox(upstream.port))
    relay = linked(start("--upstream", url(network.port), "--upstream-passthrough", "yes", "--upstream-timeout", 3))
    subscriber, worker = (listen(relay, "subscribe", "feed"), stack.enter_context(Wire(relay.port)))
    worker.call("GET", "k")
    network.drop_silently("conduit")
    worker.send(("GET", "k"), ("PUBLISH", "feed", b"x" * 2**20))
    eventually(lambda: status(relay)["messages_forwarded"] == 1, "the loan")
    assert call(relay.port, "PUBLISH", "feed", "end") == 1
    assert subscriber.payloads(b"end") == []
    assert status(relay)["losses"] == 0


def test_scripts_whose_replies_are_not_read_keep_no_room(stack, upstream, relay, listen):
    """If their room came back only with the cron, so many would outlast the deadline."""
    listen(relay, "subscribe", "feed")
    call(upstream.port, "SET", "large", b"x" * 2**20)
    requests = [("GET", "large")] * 30 + [("EVAL", "redis.call('INCR', 'n')", 0)] * 60_000
    deaf = stack.enter_context(Wire(relay.port))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(deaf.send, *requests)
        eventually(lambda: call(upstream.port, "GET", "n") == b"60000", "the scripts")
    assert call(relay.port, "EVAL", "return 1", 0) == 1
