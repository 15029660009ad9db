"""The relay's link is never deaf while it says `up`, and no single client can cost it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
from support import DEADLINE_SECONDS, HOST, SERVER, eventually
from upstreams import OPEN, QUICK_SYNC, Publisher, Wire, call, is_in_sync, joined, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")
MIB = 2**20


def overlapping(count):
    """Different patterns, all of which match the channel `news`."""
    return [f"new[s{n}]" for n in range(count)]


def replica_of(stack, peer, master):
    replica = stack.enter_context(servers.running(peer, *QUICK_SYNC, "--replicaof", HOST, str(master.port)))
    eventually(lambda: is_in_sync(replica), "the replica")
    return replica


def test_a_master_is_preferred_and_followed_through_a_failover(start, stack, peer, listen):
    master = stack.enter_context(servers.running(peer, *QUICK_SYNC))
    heir, other = (replica_of(stack, peer, master) for _ in range(2))
    relay = linked(start("--upstream", url(other.port), url(master.port), url(heir.port)))
    reader = linked(start("--upstream", url(other.port), url(servers.free_port())))
    assert (status(relay)["address"], status(relay)["losses"]) == (f"{HOST}:{master.port}", 0)
    cut, kept = listen(relay, "subscribe", "news"), listen(reader, "subscribe", "news")

    # A replica calls itself in sync a moment before its master does.
    eventually(lambda: call(master.port, "FAILOVER", "TO", HOST, heir.port) == b"OK", "a failover")
    assert cut.payloads() == []
    eventually(lambda: is_in_sync(master) and is_in_sync(other), "the replicas")
    eventually(lambda: status(linked(relay))["address"] == f"{HOST}:{heir.port}", "the relay to follow")
    linked(relay)
    direct = listen(heir, "subscribe", "news")
    call(relay.port, "PUBLISH", "news", "end")
    assert (direct.payloads(b"end"), kept.payloads(b"end")) == ([], [])


@pytest.mark.parametrize(("patterns", "messages", "size"), [(40, 1, MIB), (100, 2000, 1000)])
@pytest.mark.parametrize("is_direct", [True, False], ids=["at-the-upstream", "at-the-relay"])
def test_overlapping_patterns_cost_no_link(start, stack, upstream, listen, patterns, messages, size, is_direct):
    relay = linked(start("--upstream", url(upstream.port)))
    *_, last = [listen(relay, "psubscribe", pattern) for pattern in overlapping(patterns)]
    publisher = stack.enter_context(Wire((upstream if is_direct else relay).port))
    payloads = [str(n).encode().ljust(size) for n in range(messages)]
    publisher.send(*[("PUBLISH", "news", payload) for payload in [*payloads, "end"]])
    assert last.payloads(b"end") == payloads
    eventually(lambda: call(upstream.port, "PUBSUB", "NUMPAT") == 1, "one cover in their place")
    assert status(relay)["losses"] == 0


def test_a_burst_of_twice_the_output_limit_reaches_all_who_keep_up(start, stack, upstream):
    relay, messages = linked(start("--upstream", url(upstream.port))), 4096
    body = b"$4\r\nnews\r\n$16384\r\n" + b"x" * 16384 + b"\r\n"
    expected = messages * len(b"*3\r\n$7\r\nmessage\r\n" + body)

    def connect(node):
        return stack.enter_context(socket.create_connection((HOST, node.port), DEADLINE_SECONDS))

    def count_bytes(subscriber):
        buffer, total = bytearray(MIB), 0
        while total < expected and (length := subscriber.recv_into(buffer)):
            total += length
        return total

    subscribers = [connect(relay) for _ in range(30)]
    for subscriber in subscribers:
        subscriber.sendall(b"SUBSCRIBE news\r\n")
        assert subscriber.recv(100).endswith(b":1\r\n")
    with ThreadPoolExecutor(len(subscribers)) as pool:
        totals = pool.map(count_bytes, subscribers)
        connect(upstream).sendall((b"*3\r\n$7\r\nPUBLISH\r\n" + body) * messages)
        assert list(totals) == [expected] * len(subscribers)
    assert status(relay)["losses"] == 0


def test_many_subscribes_pass_through_a_chain_beside_a_publisher(start, stack, upstream):
    edge = linked(start("--upstream", url(linked(start("--upstream", url(upstream.port))).port)))
    listener, names = stack.enter_context(Wire(edge.port)), [f"name-{n}" for n in range(5000)]
    with Publisher(edge.port, "PUBLISH", "other", "p") as publisher:
        listener.send(*[("SUBSCRIBE", name) for name in names[:2000]], ("SUBSCRIBE", *names[2000:]))
        assert [listener.read()[1].decode() for _ in names] == names
        assert len(call(upstream.port, "PUBSUB", "CHANNELS")) == len(names)
        publisher.goes_on(20)
    assert not publisher.errors


def test_a_steady_subscriber_misses_nothing_while_covers_change(start, upstream, listen):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-max-patterns", 2))
    steady = listen(relay, "psubscribe", "app.1.*")
    with Publisher(upstream.port, "PUBLISH", "app.1.x", "p") as publisher:
        for others, held in [(["app.2.*", "app.3.*"], 1), (["app.10.*", "log.*"], 2), (["*x", "a*"], 1)] * 2:
            with Wire(relay.port).subscribe("psubscribe", *others):
                eventually(lambda held=held: status(relay)["covering_patterns"] == held, "the covers")
                publisher.goes_on(40)
            eventually(lambda: status(relay)["covering_patterns"] == 0, "the exact pattern")
    call(upstream.port, "PUBLISH", "app.1.x", "end")
    assert steady.payloads(b"end") == publisher.accepted


def test_an_acl_that_lists_patterns_gets_the_exact_ones(start, upstream, listen):
    patterns = overlapping(100)
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">pw", "+@all", "&news", *(f"&{it}" for it in patterns))
    relay = linked(start("--upstream", url(upstream.port, "relay:pw@"), *OPEN))
    *_, last = [listen(relay, "psubscribe", pattern) for pattern in patterns]
    assert call(upstream.port, "PUBSUB", "NUMPAT") == 100
    with Wire(relay.port) as client:
        client.send(*[("PUBLISH", "news", "x" * 1000)] * 600, ("PUBLISH", "news", "x" * MIB))
        assert [client.read() for _ in range(600)] == [100] * 600
        assert "client-output-buffer-limit" in str(client.read())
        assert client.call("PUBLISH", "news", "end") == 100
    assert len(last.payloads(b"end")) == 600


@pytest.mark.parametrize(
    ("limit", "flags", "too_long", "longest"),
    [
        ("client-output-buffer-limit", (), 33 * MIB, 28 * MIB - 100),
        ("client-query-buffer-limit", ("--client-query-buffer-limit", "1mb"), 3 * MIB, MIB - 100),
    ],
    ids=["output", "query"],
)
def test_a_publish_that_would_cost_the_link_is_refused(start, stack, peer, listen, limit, flags, too_long, longest):
    upstream = stack.enter_context(servers.running(peer, *flags))
    relay = linked(start("--upstream", url(upstream.port), "--client-output-buffer-limit", "pubsub 0 0 0"))
    bystander = listen(relay, "subscribe", "a")
    with Wire(relay.port) as client:
        client.send(*[("PUBLISH", "a", b"x" * size) for size in (too_long, longest, longest, longest // 2)])
        assert limit in str(client.read())
        assert [client.read() for _ in range(3)] + [client.call("PUBLISH", "a", "end")] == [1] * 4
    assert [len(payload) for payload in bystander.payloads(b"end")] == [longest, longest, longest // 2]


@pytest.mark.parametrize("flags", [(), ("--min-string-size-avoid-copy-reply", "100")], ids=["default", "eager"])
def test_a_valkey_that_calls_itself_redis(start, stack, listen, flags):
    upstream = stack.enter_context(servers.running("valkey", "--extended-redis-compatibility", "yes", *flags))
    relay = linked(start("--upstream", url(upstream.port)))
    listener, payloads = listen(relay, "subscribe", "a"), [b"x" * size for size in (16384, 16384, 1, 200, 200)]
    with Wire(relay.port) as client:
        client.send(*[("PUBLISH", "a", payload) for payload in [*payloads, "end"]])
        assert listener.payloads(b"end") == payloads


def test_an_unsubscribe_outlasts_a_busy_script(start, stack, peer, listen):
    upstream = stack.enter_context(servers.running(peer, "--busy-reply-threshold", "10"))
    relay = linked(start("--upstream", url(upstream.port)))
    listener = listen(relay, "subscribe", "a")
    with Wire(upstream.port) as scripter, Wire(upstream.port) as admin:
        scripter.send(("EVAL", "while true do end", 0))
        eventually(lambda: "BUSY" in str(admin.call("PUBSUB", "CHANNELS")), "the script")
        listener.call("UNSUBSCRIBE")
        assert "BUSY" in str(listener.call("PUBLISH", "a", "behind the UNSUBSCRIBE"))
        assert admin.call("SCRIPT", "KILL") == b"OK"
        eventually(lambda: admin.call("PUBSUB", "CHANNELS") == [], "the subscription to end")
    assert status(relay)["losses"] == 0


def test_a_lone_word_in_the_url_is_the_password_and_can_be_rotated(start, stack, peer, listen):
    upstream = stack.enter_context(servers.running(peer, "--requirepass", "old"))
    relay = joined(start("--upstream", url(upstream.port, "old@", "valkey"), *OPEN))
    listener, admin = listen(relay, "subscribe", "a"), stack.enter_context(Wire(upstream.port, password="old"))
    assert admin.call("ACL", "LOG") == []
    assert admin.call("CONFIG", "SET", "requirepass", "new") == b"OK"
    assert call(relay.port, "CONFIG", "SET", "upstream", url(upstream.port, "new@")) == b"OK"
    assert call(relay.port, "PUBLISH", "a", "end") == 1
    assert listener.payloads(b"end") == []
    assert admin.call("CLIENT", "KILL", "TYPE", "pubsub") == 2, "the link, and the side link that hears other relays"
    eventually(lambda: status(relay)["reconnects"] == 1, "the link to come back")
