"""The relay in front of one real Redis or Valkey, and in front of a pair that a Sentinel watches."""

import signal
from contextlib import ExitStack

import pytest
import redis
import servers
from support import HOST, SERVER, assert_delivers, connect, eventually, run
from upstreams import MASTER_NAME, OPEN, PATIENT, Publisher, Wire, call, linked, status, url, watched_pair

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")

# A publish then says at once that the link is down.
KEEP = ("--upstream-loss", "keep")


def test_two_relays_and_a_direct_client_see_one_order(start, stack, upstream):
    nodes = [upstream, *(linked(start("--upstream", url(upstream.port))) for _ in range(2))]
    listeners = [stack.enter_context(Wire(node.port)).subscribe("subscribe", "news") for node in nodes]
    listeners += [stack.enter_context(Wire(node.port)).subscribe("psubscribe", "n*") for node in nodes]
    with ExitStack() as load:
        publishers = [load.enter_context(Publisher(node.port, "PUBLISH", "news", node.port)) for node in nodes]
        for publisher in publishers:
            publisher.goes_on(1000)
    call(upstream.port, "PUBLISH", "news", "end")
    first, *others = [listener.payloads(b"end") for listener in listeners]
    assert all(heard == first for heard in others)
    assert all(publisher.own(first) == publisher.accepted and not publisher.errors for publisher in publishers)


def test_overlapping_patterns_give_the_deliveries_of_one_server(start, stack, upstream):
    relay, alone = linked(start("--upstream", url(upstream.port))), start()
    transcripts = []
    for node in (relay, alone):
        listener = stack.enter_context(Wire(node.port)).subscribe("psubscribe", "a*", "*", "?b", "*b", "[a-c]?")
        listener.subscribe("subscribe", "ab", "c")
        publisher = stack.enter_context(Wire(node.port))
        channels = ["ab", "ab", "cb", "cb", "cb", "c", "a", "a", "ab", "zz", "zz"]
        publisher.send(*[("PUBLISH", channel, "same") for channel in channels])
        counts = [publisher.read() for _ in channels]
        transcripts.append((counts, [listener.read() for _ in range(sum(counts))], listener.call("PING")))
    assert transcripts[0] == transcripts[1]


def test_long_payloads_and_names_come_back_whole(start, stack, upstream):
    """Valkey 9 sends strings of 16 KiB or more ahead of the messages that they belong to."""
    relay, alone = linked(start("--upstream", url(upstream.port))), start()
    long, transcripts = "x" * 20000, []
    for node in (relay, alone):
        listener = stack.enter_context(Wire(node.port)).subscribe("subscribe", "a", long)
        listener.subscribe("psubscribe", "*", "a" + "*" * 20000).subscribe("ssubscribe", "a")
        pairs = [("a", long + "1"), ("a", "b"), (long, "a"), ("b", long + "2"), (long, long + "3"), ("b", "b")]
        publishes = [("PUBLISH", *pair) for pair in pairs] + [("SPUBLISH", "a", long)]
        publisher = stack.enter_context(Wire(node.port))
        publisher.send(*publishes, ("MULTI",), *publishes, ("EXEC",))
        replies = [publisher.read() for _ in range(2 * len(publishes) + 2)]
        transcripts.append((replies, [listener.read() for _ in range(2 * sum(replies[-1]))], listener.call("PING")))
    assert transcripts[0] == transcripts[1]


def test_a_topic_is_held_once_and_dropped_with_its_last_subscriber(start, upstream):
    relay = linked(start("--upstream", url(upstream.port)))

    def held():
        counts = [call(upstream.port, "PUBSUB", question, "a")[1] for question in ("NUMSUB", "SHARDNUMSUB")]
        return [*counts, call(upstream.port, "PUBSUB", "NUMPAT")]

    with ExitStack() as stack:
        for verb in ("subscribe", "psubscribe", "ssubscribe") * 3:
            stack.enter_context(Wire(relay.port)).subscribe(verb, "a")
        assert held() == [1, 1, 1]
        assert [call(relay.port, verb, "a", "x") for verb in ("PUBLISH", "SPUBLISH")] == [6, 3]
    eventually(lambda: held() == [0, 0, 0], "the upstream's subscriptions to go")


def test_a_transaction_stays_together(start, stack, upstream):
    relay = linked(start("--upstream", url(upstream.port)))
    listener = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "news")
    with Publisher(upstream.port, "PUBLISH", "news", "noise") as noise, connect(relay.port) as client:
        noise.goes_on()
        for _ in range(20):
            transaction = client.pipeline().echo("first")
            for _ in range(300):
                transaction.publish("news", "x" * 200)
            assert transaction.execute() == [b"first", *[1] * 300]
    call(upstream.port, "PUBLISH", "news", "end")
    runs = b"".join(payload[:1] for payload in listener.payloads(b"end")).split(b"n")
    assert sum(map(len, runs)) == 6000
    assert all(len(together) % 300 == 0 for together in runs)


@pytest.mark.parametrize("commands", ["+@all", "+@pubsub"], ids=["all", "no-multi-or-ping"])
def test_a_refusal_reaches_only_its_cause(start, stack, upstream, commands):
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">p@ss/word", "&open*", commands)
    relay = linked(start("--upstream", url(upstream.port, "relay:p%40ss%2Fword@"), *OPEN))
    bystander = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "open")
    client = stack.enter_context(Wire(relay.port))
    client.send(("PUBLISH", "open", 1), ("PUBLISH", "shut", 2), ("PUBLISH", "open", 3), ("SUBSCRIBE", "open2", "shut"))
    replies = [client.read() for _ in range(4)]
    assert replies[::2] == [1, 1]
    assert all(isinstance(reply, redis.exceptions.NoPermissionError) for reply in replies[1::2])

    client.send(("MULTI",), ("PUBLISH", "open", 4), ("PUBLISH", "shut", 5), ("EXEC",))
    outcome = [client.read() for _ in range(4)][-1]
    is_atomic = commands == "+@all"
    assert isinstance(outcome, redis.exceptions.ExecAbortError) if is_atomic else outcome[0] == 1
    assert client.call("PUBLISH", "open", "end") == 1
    assert bystander.payloads(b"end") == [b"1", b"3"] + ([] if is_atomic else [b"4"])
    eventually(lambda: call(upstream.port, "PUBSUB", "CHANNELS") == [b"open"], "the refused command to leave nothing")
    assert status(relay)["losses"] == 0


def test_what_is_too_long_for_the_upstream_costs_nobody_else_the_link(start, stack, peer):
    upstream = stack.enter_context(servers.running(peer, "--proto-max-bulk-len", "1mb"))
    relay, longest = linked(start("--upstream", url(upstream.port))), "x" * 2**20
    bystander = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "a")
    with Wire(relay.port) as client:
        client.send(("PUBLISH", "a", longest + "x"), ("SUBSCRIBE", longest + "x"))
        client.send(("MULTI",), ("PUBLISH", "a", longest + "x"), ("EXEC",), ("PUBLISH", "a", longest))
        replies = [str(client.read()) for _ in range(6)]
    assert ["proto-max-bulk-len" in reply for reply in replies] == [True, True, False, False, True, False]
    assert bystander.read()[-1] == longest.encode()


def test_a_wrong_password_is_reported_but_not_shown(start, stack, peer):
    upstream = stack.enter_context(servers.running(peer, "--requirepass", "right"))
    relay = start("--upstream", url(upstream.port, ":hunter2@"), *OPEN, "--loglevel", "debug", *KEEP)
    error = str(call(relay.port, "PUBLISH", "a", "b"))
    assert "link is down" in error
    assert "WRONGPASS" in status(relay)["last_error"]
    assert "hunter2" not in f"{error}{call(relay.port, 'INFO', 'all')}{relay.log.read_text()}"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_losing_the_upstream_under_load(start, stack, peer, upstream, fault):
    flags = ("--upstream", url(upstream.port), "--upstream-timeout", 2)
    strict, lenient = linked(start(*flags)), linked(start(*flags, "--upstream-loss", "keep"))
    cut, kept = (stack.enter_context(Wire(relay.port)).subscribe("subscribe", "news") for relay in (strict, lenient))
    with Publisher(strict.port, "PUBLISH", "news", "p") as publisher:
        publisher.goes_on()
        upstream.process.send_signal(fault)
        before = publisher.own(cut.payloads())
        eventually(lambda: publisher.errors and status(lenient)["state"] == "down", "both relays to notice")
        upstream.process.kill()
        upstream.process.wait()
        stack.enter_context(servers.running(peer, port=upstream.port))
        eventually(lambda: status(lenient)["subscriptions"] == 1, "the subscription to come back")
        since = len(publisher.accepted) + 2 * publisher.BURST
        publisher.goes_on()
    assert before == [f"p:{n}".encode() for n in range(len(before))], "no gap is silent"
    assert set(publisher.errors) == {None}, "it is closed, and gets no error"
    call(strict.port, "PUBLISH", "news", "end")
    assert set(publisher.accepted[since:]) <= set(publisher.own(kept.payloads(b"end")))
    assert status(strict)["reconnects"] == 1


def test_tls(start, stack, peer, tmp_path):
    signed = "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost -CA ca.crt -CAkey ca.key"
    for name, options in {"ca": "", "stranger": "", "node": signed}.items():
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}"
        run(f"{request} -keyout {name}.key -out {name}.crt {options}".split(), cwd=tmp_path)

    def files(prefix, authority="ca"):
        paths = {"ca-cert": f"{authority}.crt", "cert": "node.crt", "key": "node.key"}
        return [word for what, name in paths.items() for word in (f"--{prefix}-{what}-file", str(tmp_path / name))]

    port = servers.free_port()
    upstream = stack.enter_context(servers.running(peer, "--tls-port", str(port), *files("tls")))
    relay = linked(start("--upstream", f"rediss://localhost:{port}", *files("upstream-tls"), *OPEN))
    with connect(relay.port) as client, connect(upstream.port) as direct:
        assert_delivers(direct, client)
    listener, large = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "large"), bytes(range(256)) * 20000
    assert call(relay.port, "PUBLISH", "large", large) == 1
    assert listener.read()[-1] == large

    for host, authority in (("localhost", "stranger"), (HOST, "ca")):
        doubter = start("--upstream", f"rediss://{host}:{port}", *files("upstream-tls", authority), *OPEN, *KEEP)
        assert "link is down" in str(call(doubter.port, "PUBLISH", "a", "b"))
        assert "certificate" in status(doubter)["last_error"]


@pytest.mark.parametrize("fault", ["killed", "replaced"])
def test_following_a_sentinel_failover_under_load(start, stack, peer, tmp_path, fault):
    master, replica, sentinel = watched_pair(stack, peer, tmp_path, "secret")
    seeds = (url(servers.free_port()), url(sentinel.port, ":secret@"))
    relay = linked(start("--upstream", *seeds, "--upstream-sentinel-master", MASTER_NAME, *OPEN, *PATIENT))
    assert status(relay)["address"] == f"{HOST}:{master.port}"
    cut = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "news")
    with Publisher(relay.port, "PUBLISH", "news", "p") as publisher:
        publisher.goes_on()
        if fault == "killed":
            master.process.kill()
        else:
            eventually(lambda: call(sentinel.port, "SENTINEL", "FAILOVER", MASTER_NAME) == b"OK", "a failover")
        before = cut.payloads()
        later = stack.enter_context(Wire(relay.port)).subscribe("subscribe", "news")
        assert status(relay)["address"] == f"{HOST}:{replica.port}"
        sentinel.process.kill()
        publisher.goes_on()
    assert before == [f"p:{n}".encode() for n in range(len(before))], "no gap is silent"
    assert call(replica.port, "PUBLISH", "news", "end", password="secret") == 1
    after = publisher.own(later.payloads(b"end"))
    assert len(after) >= 100
    assert after == publisher.accepted[-len(after) :]


def test_a_sentinel_needs_the_right_name(start, stack, tmp_path):
    *_, sentinel = watched_pair(stack, "redis", tmp_path, "secret")
    for flags, reason in ((), "upstream-sentinel-master"), (("--upstream-sentinel-master", "other"), "no master"):
        relay = start("--upstream", url(sentinel.port), *flags, *KEEP)
        assert "link is down" in str(call(relay.port, "PUBLISH", "a", "b"))
        assert reason in status(relay)["last_error"]
