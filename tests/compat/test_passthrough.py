"""`upstream-passthrough` in front of real servers."""

import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import data_commands
import pytest
import redis
import servers
from support import DEADLINE_SECONDS, HOST, SERVER, connect, eventually
from upstreams import MASTER_NAME, OPEN, PATIENT, SLOTS, Wire, call, linked, status, url, watched_pair

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

ON = ("--upstream-passthrough", "yes")
# Spins for ARGV[1] microseconds, and then writes.
SLOW_WRITE = """
local function now() local time = redis.call('TIME') return time[1] * 1e6 + time[2] end
local start = now()
while now() - start < tonumber(ARGV[1]) do end
return redis.call('SET', KEYS[1], 'written')
"""

# Each is one pipeline, whose replies must be the very bytes that the upstream itself gives.
PIPELINES = [
    "SET a 1; GET a; INCR a; PING; GET nothing; LPUSH a x; ECHO e; GET; NOSUCH x; DBSIZE; OBJECT NOSUCH; FLUSHALL",
    "HSET h a 1 b 2; HGETALL h; ZADD z 1.5 m; ZRANGE z 0 -1 WITHSCORES; SADD s m; SMEMBERS s; BLPOP none 0.01",
    "SELECT 2; SET a two; SELECT 3; GET a; SELECT 99; SELECT x; SELECT 2; GET a; RESET; GET a",
    "MULTI; SET a 1; PUBLISH c m; INCR a; PING; LPUSH a x; SPUBLISH c m; DBSIZE; EXEC; EXEC; DISCARD",
    "MULTI; SET a 1; NOSUCH; EXEC; GET a; MULTI; SET a; SET b 1; EXEC; GET b; MULTI; EXEC",
    "MULTI; SET a 1; MULTI; WATCH a; EXEC; MULTI; SET a 2; DISCARD; GET a; MULTI; SET a 3; EXEC x; GET a",
    "MULTI; SELECT 1; SET a one; CLIENT SETNAME app; EXEC; GET a; CLIENT GETNAME; MULTI; SELECT 0; EXEC; GET a",
    "WATCH a; SET a 1; MULTI; PUBLISH c m; EXEC; WATCH a; UNWATCH; SET a 2; MULTI; INCR a; EXEC",
    "WATCH a; MULTI; DISCARD; SET a 1; MULTI; INCR a; EXEC; WATCH a; MULTI; EXEC; MULTI; DBSIZE; EXEC",
    "MULTI; SET a 1; RESET; GET a",
    "SET a 1; SET b x; SET c 1 NX; INCR a; INCR b; INCR c; INCR; GET a; GET d; GET b; get c; KEYS d; KEYS a; GET a",
    "CLIENT REPLY SKIP; INCR a; INCR a; INCR a; MULTI; INCR a; INCR a; INCR a; EXEC; INCR a; INCR a",
    "SET a 1; GET a; MULTI; PUBLISH c 1; PUBLISH c 2; PUBLISH c 3; INCR a; PUBLISH c 4; PUBLISH c 5; EXEC",
    "SET a 1; GET a; MULTI; PUBLISH c 1; PUBLISH c 2; EXEC; GET a; MULTI; PUBLISH c; EXEC; GET a",
    "CLIENT REPLY OFF; SET a 1; MULTI; INCR a; PUBLISH c m; EXEC; GET; CLIENT REPLY ON; CLIENT REPLY SKIP; DEL b; GET a",
    "CLIENT TRACKING ON OPTIN; CLIENT CACHING YES; GET a; CLIENT TRACKINGINFO; CLIENT GETREDIR; CLIENT TRACKING OFF",
    "CONFIG SET notify-keyspace-events Ex; CONFIG GET notify-keyspace-events; CONFIG SET nosuch 1; CONFIG GET nosuch",
    "COMMAND INFO get nosuch object|freq; COMMAND DOCS hget; COMMAND GETKEYS MSET a 1 b 2; COMMAND GETKEYSANDFLAGS GET a",
    "AUTH nobody pw; SET a 1; AUTH pw; HELLO 4; GET a",
]


@pytest.fixture
def relay(start, upstream):
    return linked(start("--upstream", url(upstream.port), *ON))


@pytest.fixture
def redis_only(stack):
    return lambda *flags: stack.enter_context(servers.running("redis", *map(str, flags)))


def transcript(port, protocol, pipeline):
    with socket.create_connection((HOST, port), DEADLINE_SECONDS) as connection:
        requests = f"CLIENT REPLY SKIP; HELLO {protocol}; {pipeline}; QUIT".split("; ")
        connection.sendall(b"".join(redis.Connection().pack_commands([each.split() for each in requests])))
        return connection.makefile("rb").read()


def test_the_table_of_commands_is_that_of_redis():
    assert data_commands.table() == (servers.ROOT / "src/relay/passthrough/catalog/commands.txt").read_text()


def test_replies_are_those_of_the_upstream(redis_only, start, protocol):
    upstream = redis_only()
    relay = linked(start("--upstream", url(upstream.port), *ON))
    for pipeline in PIPELINES:
        heard = []
        for server in (relay, upstream):
            call(upstream.port, "FLUSHALL")
            heard.append(transcript(server.port, protocol, pipeline))
        assert heard[0] == heard[1], pipeline


@pytest.mark.parametrize("ours", [("PING",), ("CLIENT", "GETNAME"), ("PUBSUB", "NUMSUB", "news")], ids=" ".join)
def test_a_long_pipeline_is_sent_whole_before_it_is_read(redis_only, start, ours):
    relay = linked(start("--upstream", url(redis_only().port), *ON))
    value = b"x" * 100_000
    with Wire(relay.port) as client:
        our_reply = client.call(*ours)
        client.send(*[("SET", "key", value), ("GET", "key"), ("PUBLISH", "news", "m"), ours] * 400)
        assert [client.read() for _ in range(4 * 400)] == [b"OK", value, 0, our_reply] * 400


def test_what_is_held_for_a_client_counts_against_maxmemory_clients(redis_only, start):
    relay = linked(start("--upstream", url(redis_only().port), "--maxmemory-clients", "1mb", *ON))
    value = b"x" * 50_000
    for first, more in ((("MULTI",), ("SET", "key", value)), (("BLPOP", "jobs", 0), ("ECHO", value))):
        with Wire(relay.port) as client, suppress(redis.ConnectionError):
            client.send(first, *[more] * 100)
            while client.read() is not None:
                pass
    assert b"evicted_clients:2\r\n" in call(relay.port, "INFO", "stats")


def test_a_message_does_not_overtake_the_write_that_it_announces(relay, upstream, listen):
    subscriber = listen(relay, "subscribe", "news")
    with Wire(relay.port) as writer, Wire(upstream.port) as reader:
        writer.send(("EVAL", SLOW_WRITE, 1, "key", 200_000), ("PUBLISH", "news", "done"))
        assert subscriber.read()[-1] == b"done"
        assert reader.call("GET", "key") == b"written"
        assert [writer.read(), writer.read()] == [b"OK", 1]


def test_transactions_scripts_and_keyspace_events_publish_once(relay, upstream, listen):
    subscribers = [listen(relay, "subscribe", "news", "__keyevent@0__:del") for _ in range(2)]
    with Wire(relay.port) as client:
        assert client.call("CONFIG", "SET", "notify-keyspace-events", "Eg") == b"OK"
        for is_touched, message, outcome in ((True, "aborted", None), (False, "committed", [2])):
            client.call("WATCH", "key")
            if is_touched:
                call(upstream.port, "SET", "key", "changed")
            client.send(("MULTI",), ("PUBLISH", "news", message), ("EXEC",))
            assert [client.read() for _ in range(3)] == [b"OK", b"QUEUED", outcome]
        client.call("EVAL", "return redis.call('PUBLISH', 'news', 'scripted')", 0)
        client.call("DEL", "key")
        client.call("PUBLISH", "news", "end")
    assert [each.payloads(last=b"end") for each in subscribers] == [[b"committed", b"scripted", b"key"]] * 2


def test_blocking_outlasts_the_timeouts_and_a_dead_worker_takes_no_job(redis_only, start):
    upstream = redis_only("--timeout", 2)
    relay = linked(start("--upstream", url(upstream.port), "--upstream-timeout", 2, *ON))
    with Wire(relay.port) as worker, Wire(relay.port) as dead, Wire(relay.port) as pinging:
        pinging.call("SET", "key", "value")
        dead.send(("BLPOP", "jobs", 0))
        eventually(lambda: b"blocked_clients:1" in call(upstream.port, "INFO"), "the worker to block")
        dead.close()
        eventually(lambda: b"blocked_clients:0" in call(upstream.port, "INFO"), "the worker to go")
        worker.send(("BLPOP", "jobs", 0))
        for _ in range(16):
            time.sleep(0.25)
            assert pinging.call("PING") == b"PONG"
        assert pinging.call("RPUSH", "jobs", "job") == 1
        assert worker.read() == [b"jobs", b"job"]


def test_invalidations_come_beside_messages(relay, upstream):
    with socket.create_connection((HOST, relay.port), DEADLINE_SECONDS) as client:
        client.sendall(b"HELLO 3\r\nCLIENT TRACKING ON\r\nSUBSCRIBE news\r\nGET key\r\n")
        lines = client.makefile("rb")
        assert b"_\r\n" in lines
        call(upstream.port, "SET", "key", "value")
        assert lines.read(34) == b">2\r\n$10\r\ninvalidate\r\n*1\r\n$3\r\nkey\r\n"
        call(upstream.port, "PUBLISH", "news", "hello")
        assert lines.read(17) == b">3\r\n$7\r\nmessage\r\n"


def test_a_large_reply_is_streamed_with_no_message_inside(redis_only, start):
    size = 300 << 20
    upstream = redis_only()
    relay = linked(start("--upstream", url(upstream.port), *ON))
    call(upstream.port, "SETRANGE", "large", size - 1, "\0")
    with socket.create_connection((HOST, relay.port), DEADLINE_SECONDS) as client, Wire(relay.port) as publisher:
        client.sendall(b"HELLO 3\r\nSUBSCRIBE news\r\nGET large\r\n")
        stream = client.makefile("rb")
        assert b"$%d\r\n" % size in stream
        time.sleep(0.5)
        for _ in range(300):
            assert publisher.call("PUBLISH", "news", "m") == 1
            assert stream.read(1 << 20) == bytes(1 << 20)
        expected = b"\r\n" + b">3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$1\r\nm\r\n" * 300
        assert stream.read(len(expected)) == expected
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{relay.process.pid}/status").read_text())[1]
    assert int(peak_kib) < 64 * 1024


def test_each_client_has_its_own_rights(redis_only, start):
    users = ("--user", "ann", "on", ">a", "~*", "+@all")
    upstream = redis_only("--requirepass", "d", *users, "-del", "--user", "link", "on", ">l", "~*", "&*", "+@all")
    relay = linked(start("--upstream", url(upstream.port, "link:l@"), *users, "--user", "bob", "on", ">b", *OPEN, *ON))
    assert transcript(relay.port, 2, "GET a; AUTH wrong; AUTH d; AUTH wrong; SET a 1").split(b"\r\n")[:5] == [
        b"-NOAUTH Authentication required.",
        *[b"-WRONGPASS invalid username-password pair or user is disabled.", b"+OK"] * 2,
    ]
    with connect(relay.port, username="ann", password="a", single_connection_client=True) as client:
        assert client.get("a") == b"1"
        with pytest.raises(redis.exceptions.NoPermissionError, match="ann has no permissions to run the 'del'"):
            client.delete("a")
    replies = transcript(relay.port, 2, "AUTH ann a; GET a; AUTH bob b; AUTH link l; ACL WHOAMI; DEL a")
    assert replies.count(b"-WRONGPASS") == 2
    assert b"$3\r\nann\r\n-NOPERM User ann" in replies
    # Redis leaves a failed login unanswered if it comes in one piece with an earlier request.
    assert b"+OK\r\n-WRONGPASS" in transcript(relay.port, 2, "AUTH ann a; GET a; CLIENT SETNAME app; AUTH bob b")


def test_a_repeated_command_is_checked_for_each_key(redis_only, start):
    relay = linked(start("--upstream", url(redis_only().port), "--user", "default", "on", "nopass", "~a", "+@all", *ON))
    refusal = b"-NOPERM No permissions to access a key\r\n"
    assert transcript(relay.port, 2, "INCR a; INCR a; INCR b; INCR a") == b":1\r\n:2\r\n" + refusal + b":3\r\n+OK\r\n"


def test_info_command_and_config_describe_both(relay, upstream):
    call(upstream.port, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    with connect(relay.port) as client:
        assert client.info()["server_name"] == "aecast"
        eventually(lambda: status(relay)["passthrough_connections"] == 0, "the connection of a lone INFO to close")
        client.set("key", "value")
        info = client.info()
        assert (info["db0"]["keys"], info["maxmemory_policy"], info["tcp_port"]) == (1, "allkeys-lru", relay.port)
        settings = client.config_get("maxmemory-policy", "por?")
        assert settings == {"maxmemory-policy": "allkeys-lru", "port": str(relay.port)}
    names = [row[0] for row in call(relay.port, "COMMAND")]
    assert len(names) == len(set(names)) == call(relay.port, "COMMAND", "COUNT")
    assert {b"get", b"publish", b"replicaof"} & set(names) == {b"get", b"publish"}


def test_a_failover_closes_the_clients_of_the_old_master(stack, start, tmp_path):
    master, replica, sentinel = watched_pair(stack, "redis", tmp_path, "pw")
    flags = ("--upstream", url(sentinel.port, ":pw@"), "--upstream-sentinel-master", MASTER_NAME)
    relay = start(*flags, "--requirepass", "pw", *ON, *PATIENT)
    with Wire(relay.port, password="pw") as client, Wire(relay.port, password="pw") as bystander:
        assert client.call("SET", "key", "old") == b"OK"
        assert call(master.port, "GET", "key", password="pw") == b"old"
        eventually(lambda: call(sentinel.port, "SENTINEL", "FAILOVER", MASTER_NAME) == b"OK", "a failover")
        assert client.read() is None
        assert bystander.call("SET", "key", "new") == b"OK"
    assert call(replica.port, "GET", "key", password="pw") == b"new"


def test_a_frozen_upstream_closes_those_who_wait_for_it(redis_only, start):
    upstream = redis_only()
    relay = linked(start("--upstream", url(upstream.port), "--upstream-timeout", 1, *ON))
    with Wire(relay.port) as client:
        client.call("GET", "key")
        upstream.process.send_signal(signal.SIGSTOP)
        try:
            assert client.call("INCR", "count") is None
            assert transcript(relay.port, 2, "GET key") == b""
        finally:
            upstream.process.send_signal(signal.SIGCONT)


def test_a_relay_without_it_points_to_it(redis_only, start):
    relay = linked(start("--upstream", url(redis_only().port)))
    assert transcript(relay.port, 2, "GET a; GET b").count(b"-ERR unknown command") == 2
    eventually(lambda: relay.log.read_text().count("upstream-passthrough") == 1, "one warning")


def test_clients_of_a_cluster_or_of_sentinels_get_data_too(redis_only, start, protocol):
    flags = ("--upstream", url(redis_only().port), *ON, "--present-as")
    cluster = redis.RedisCluster(HOST, linked(start(*flags, "cluster")).port, protocol=protocol)
    sentinel = redis.Sentinel([(HOST, linked(start(*flags, "sentinel")).port)], protocol=protocol)
    with cluster, sentinel.master_for("mymaster") as master:
        # A cluster client finds the keys of these by COMMAND and by COMMAND GETKEYS.
        entry = cluster.xadd("stream", {"field": "value"})
        assert cluster.xread({"stream": 0})
        assert master.xrange("stream") == [(entry, {b"field": b"value"})]


def test_a_cluster_is_refused_clearly(redis_only, start):
    node = redis_only("--cluster-enabled", "yes", "--cluster-port", servers.free_port())
    call(node.port, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1)
    relay = start("--upstream", url(node.port), *ON)
    assert "is a Cluster" in str(call(relay.port, "GET", "key"))
    assert "cannot work with a Cluster" in relay.log.read_text()
    assert call(linked(relay).port, "PUBLISH", "news", "hello") == 0


def test_tls_to_an_upstream_that_has_a_name(redis_only, start, certificate_folder):
    port, authority = servers.free_port(), certificate_folder / "root.crt"
    files = ("--tls-cert-file", certificate_folder / "server.crt", "--tls-key-file", certificate_folder / "server.key")
    upstream = redis_only("--tls-port", port, "--tls-auth-clients", "no", *files)
    flags = ("--upstream", f"rediss://localhost:{port}", "--upstream-tls-ca-cert-file", authority)
    own_port = servers.free_port()
    start(*flags, *ON, "--tls-port", own_port, "--tls-auth-clients", "no", *files)
    value = bytes(range(256)) * 40_000
    with connect(own_port, ssl=True, ssl_ca_certs=str(authority)) as client:
        assert client.set("key", value)
        assert client.pipeline().get("key").strlen("key").execute() == [value, len(value)]
        worker = client.connection_pool.get_connection()
        worker.send_command("BLPOP", "jobs", 0)
        eventually(lambda: b"blocked_clients:1" in call(upstream.port, "INFO"), "the worker to block")
        worker.disconnect()
        eventually(lambda: b"blocked_clients:0" in call(upstream.port, "INFO"), "the worker to go")


def test_every_client_that_fits_has_a_descriptor_for_its_connection(redis_only, stack, tmp_path):
    upstream = redis_only()
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -n 132\nexec {servers.find("aecast")} "$@"\n')
    limited.chmod(0o755)
    relay = stack.enter_context(servers.running("aecast", "--upstream", url(upstream.port), *ON, program=limited))
    first = stack.enter_context(Wire(relay.port))
    assert first.call("CONFIG", "GET", "maxclients") == [b"maxclients", b"50"]
    clients = [first, *(stack.enter_context(Wire(relay.port)) for _ in range(49))]
    assert [client.call("INCR", "count") for client in clients] == list(range(1, 51))
