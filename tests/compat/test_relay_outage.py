"""A relay fails as Redis fails, drops no write, and leaves no client hanging."""

import socket
import time
from contextlib import closing

import pytest
import redis
import servers
from support import DEADLINE_SECONDS, HOST, SERVER, connect, eventually
from upstreams import PATIENT, Wire, call, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

ON = ("--upstream-passthrough", "yes")


@pytest.fixture
def relay(start, upstream):
    return linked(start("--upstream", url(upstream.port), *ON))


def send(port, pipeline):
    """A new connection, on which inline commands have gone in one write."""
    connection = socket.create_connection((HOST, port), DEADLINE_SECONDS)
    connection.sendall(pipeline.replace("; ", "\r\n").encode() + b"\r\n")
    return closing(connection)


def transcript(port, pipeline):
    with send(port, pipeline) as connection:
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def calls_of(server, command):
    with connect(server.port, protocol=2) as client:
        return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def kill(server):
    server.process.kill()
    server.process.wait()


def test_requests_wait_out_a_restart(start, upstream, peer, stack):
    relay = linked(start("--upstream", url(upstream.port), *ON, *PATIENT))
    requests = [("PUBLISH", "other", "m"), ("SUBSCRIBE", "news"), ("INCR", "count")]
    clients = [stack.enter_context(Wire(relay.port)) for _ in requests]
    kill(upstream)
    eventually(lambda: status(relay)["state"] == "down", "the relay to notice")
    for client, request in zip(clients, requests, strict=True):
        client.send(request)
    time.sleep(0.5)
    stack.enter_context(servers.running(peer, port=upstream.port))
    assert [client.read() for client in clients] == [0, [b"subscribe", b"news", 1], 1]


def test_a_data_command_waits_for_an_upstream_that_is_full(start, upstream, stack):
    relay = linked(start("--upstream", url(upstream.port), *ON, *PATIENT))
    admin, client = (stack.enter_context(Wire(server.port)) for server in (upstream, relay))
    assert admin.call("CONFIG", "SET", "maxclients", 1) == b"OK"
    client.send(("INCR", "count"))
    eventually(lambda: "maxclients'" in relay.log.read_text(), "the warning")
    assert admin.call("CONFIG", "SET", "maxclients", 100) == b"OK"
    assert client.read() == 1


def test_an_upstream_that_is_out_of_memory_costs_no_subscriber_and_no_rule(start, stack, listen):
    upstream = stack.enter_context(servers.running("redis"))
    relay = linked(start("--upstream", url(upstream.port), "--upstream-max-patterns", 2))
    steady, leaving = listen(relay, "psubscribe", "app.1.*"), listen(relay, "psubscribe", "app.2.*", "app.3.*")
    eventually(lambda: call(upstream.port, "PUBSUB", "NUMPAT") == 1, "the cover")
    call(upstream.port, "CONFIG", "SET", "maxmemory", 1)
    leaving.close()
    eventually(lambda: b"errorstat_OOM" in call(upstream.port, "INFO", "errorstats"), "the exact pattern's refusal")
    assert isinstance(call(relay.port, "SUBSCRIBE", "news"), redis.OutOfMemoryError)
    assert call(relay.port, "CONFIG", "SET", "history", "log.* 10 600") == b"OK"
    eventually(lambda: "history rule: OOM" in relay.log.read_text(), "the rule's refusal")

    call(upstream.port, "CONFIG", "SET", "maxmemory", 0)
    eventually(lambda: status(relay)["subscriptions_pending"] == 0, "the rule's pattern")
    call(upstream.port, "PUBLISH", "app.1.x", "end")
    assert steady.payloads(b"end") == []


def test_requests_that_wait_in_vain_close_their_clients(start, upstream):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-timeout", 1, *ON))
    kill(upstream)
    eventually(lambda: status(relay)["state"] == "down", "the relay to notice")
    for request in ("PUBLISH news m", "SUBSCRIBE news", "INCR count"):
        with send(relay.port, f"PING; {request}; PING") as connection:
            assert connection.makefile("rb").read() == b"+PONG\r\n"
    assert [b"upstream-timeout" in entry for entry in call(relay.port, "PUBSUB", "EVICTIONS")] == [True] * 3


@pytest.mark.parametrize(
    "before",
    [
        "SELECT 1; PUBLISH news m",
        "SELECT 1; PING; PUBLISH news m; GET a; PUBSUB NUMSUB news; PUBLISH news m; INFO",
        "SELECT 1; HELLO 3; SUBSCRIBE news; MULTI; PUBLISH news m; EXEC",
        "SELECT 1; RPUSH jobs job; BLPOP jobs 0; CLIENT GETNAME",
    ],
)
def test_the_writes_of_a_client_that_leaves_at_once_all_run(relay, upstream, before):
    for _ in range(50):
        with send(relay.port, f"{before}; INCR count"):
            pass
    eventually(lambda: call(upstream.port, "GET", "count", db=1) == b"50", "every INCR")
    eventually(lambda: status(relay)["passthrough_connections"] == 0, "their connections to close")


def test_nothing_runs_behind_a_command_that_blocks_a_client_which_has_left(relay, upstream):
    assert transcript(relay.port, "BLPOP jobs 0; CLIENT GETNAME; INCR count") == b""
    assert call(upstream.port, "GET", "count") is None


@pytest.mark.parametrize(
    ("rights", "pipeline"),
    [
        ("+multi +exec", "MULTI; SET a 1; SET b; EXEC"),
        ("+multi +exec", "MULTI; SET a 1; EXEC x"),
        ("+multi +exec +watch", "WATCH a; SET a 1; MULTI; SET b; EXEC; MULTI; SET b 2; EXEC"),
        ("+multi +exec +watch +discard", "WATCH a; SET a 1; MULTI; DISCARD; MULTI; SET b 2; EXEC"),
        ("+multi +discard", "MULTI; SET a 1; DISCARD"),
        ("+multi", "MULTI; SET a 1; EXEC"),
    ],
)
def test_housekeeping_needs_no_right_of_the_clients(start, stack, peer, rights, pipeline):
    user = ("--user", "few", "on", ">pw", "~*", "+get", "+set", *rights.split())
    upstream = stack.enter_context(servers.running(peer, *user))
    relay = linked(start("--upstream", url(upstream.port), *user, *ON))
    heard = []
    for server in (relay, upstream):
        call(upstream.port, "FLUSHALL")
        replies = transcript(server.port, f"AUTH few pw; {pipeline}; SET x 1; GET x; GET a; GET b")
        # Redis and Valkey word their errors differently.
        heard.append([line.split()[0] for line in replies.splitlines()])
        assert call(upstream.port, "GET", "x") == b"1"
    assert heard[0] == heard[1]


def test_idle_subscribers_send_nothing_upstream_and_outlast_its_timeout(start, stack, peer):
    upstream = stack.enter_context(servers.running(peer, "--timeout", "2"))
    relay = linked(start("--upstream", url(upstream.port), *ON))
    readers = [stack.enter_context(send(relay.port, "HELLO 3; SUBSCRIBE news; GET key")) for _ in range(50)]
    tracker = stack.enter_context(send(relay.port, "HELLO 3; CLIENT TRACKING ON; SUBSCRIBE news; GET key"))
    streams = [connection.makefile("rb") for connection in (*readers, tracker)]
    assert all(b"_\r\n" in stream for stream in streams)

    hellos = calls_of(upstream, "hello")
    eventually(lambda: status(relay)["passthrough_connections"] == 1, "the upstream's timeout")
    assert calls_of(upstream, "hello") - hellos < len(readers)
    call(upstream.port, "SET", "key", "value")
    assert b"invalidate\r\n" in streams[-1]
    for reader, stream in zip(readers, streams, strict=False):
        reader.sendall(b"STRLEN key\r\n")
        assert stream.readline() == b":5\r\n"


def test_a_crowd_gets_its_first_replies_from_a_tls_upstream(start, stack, peer, certificate_folder):
    """Redis 8.8 never finishes the handshake on its descriptor 1024, so one of these has to try again."""
    port, crowd = servers.free_port(), 1500
    files = ("--tls-cert-file", certificate_folder / "server.crt", "--tls-key-file", certificate_folder / "server.key")
    stack.enter_context(servers.running(peer, "--tls-port", str(port), "--tls-auth-clients", "no", *map(str, files)))
    flags = ("--upstream", f"rediss://localhost:{port}", "--upstream-tls-ca-cert-file", certificate_folder / "root.crt")
    relay = linked(start(*flags, *ON))
    clients = [stack.enter_context(send(relay.port, "PING")) for _ in range(crowd)]
    assert [client.recv(7) for client in clients] == [b"+PONG\r\n"] * crowd
    for client in clients:
        client.sendall(b"GET key\r\n")
    assert [client.recv(7) for client in clients] == [b"$-1\r\n"] * crowd


@pytest.mark.parametrize(("verb", "name"), [("subscribe", "other"), ("subscribe", "b.1"), ("psubscribe", "*.1")])
def test_a_new_history_rule_costs_no_kept_message(start, upstream, verb, name):
    relay = linked(start("--upstream", url(upstream.port), "--history", "a.* 10 600"))
    eventually(lambda: status(relay)["subscriptions"] == 1, "the rule's pattern")
    call(relay.port, "PUBLISH", "a.1", "kept")
    with send(relay.port, f"HELLO 3; {verb} {name}") as connection:
        replies = connection.makefile("rb")
        assert name.encode() + b"\r\n" in replies
        leave = verb.replace("sub", "unsub")
        connection.sendall(f'CONFIG SET history "a.* 10 600 b.* 10 600"\r\n{leave} {name}\r\n'.encode())
        assert b"+OK\r\n" in replies
        eventually(lambda: call(upstream.port, "PUBSUB", "NUMPAT") == status(relay)["subscriptions"] == 2, "the rules")
    with Wire(relay.port) as reader:
        assert reader.subscribe("subscribe", "__last__:a.1").read()[-1] == b"kept"
