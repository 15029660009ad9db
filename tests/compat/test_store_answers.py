"""An application that has one URL asks it about its data, and gets the answers of the server that holds them."""

import pytest
from stores import Talk, start_relay, start_store, with_redis_6
from support import HOST, SERVER, connect, eventually, receive, subscribed
from upstreams import QUICK_SYNC, call, is_in_sync, status

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

FACTS = "redis_version maxmemory maxmemory_human maxmemory_policy role connected_slaves master_replid loading db0"


@with_redis_6
def test_info_role_and_hello_describe_the_store(stack, start, peer, protocol):
    master = start_store(stack, peer, "--maxmemory", "300mb", *QUICK_SYNC)
    replica = start_store(stack, peer, "--replicaof", HOST, master.port)
    eventually(lambda: is_in_sync(replica), "the replica")
    call(master.port, "SETRANGE", "large", 50 << 20, "x")
    eventually(lambda: call(replica.port, "DBSIZE"), "the key to reach the replica")
    for store in (master, replica):
        relay = start_relay(start, store, "--maxmemory", "200mb")
        with connect(relay.port, protocol=protocol) as client, connect(store.port, protocol=protocol) as direct:
            theirs = direct.info()
            for ours in (client.info(), client.pipeline().info().execute()[0]):
                assert [ours[name] for name in FACTS.split()] == [theirs[name] for name in FACTS.split()]
                assert ours["used_memory"] > 50 << 20
            memory = client.info("memory")
            assert memory["relay_used_memory"] < 50 << 20
            assert memory["relay_maxmemory"] == 200 << 20
            assert client.role()[0] == client.pipeline().role().execute()[0][0] == direct.role()[0]
        hellos = [call(server.port, "HELLO", 2) for server in (relay, store)]
        ours, theirs = (dict(zip(hello[::2], hello[1::2], strict=True)) for hello in hellos)
        assert all(ours[field] == theirs[field] for field in (b"server", b"version", b"role"))


def test_a_store_that_is_away_is_loading(start, upstream):
    relay = start_relay(start, upstream)
    upstream.process.kill()
    eventually(lambda: status(relay)["state"] == "down", "the link to go")
    with connect(relay.port) as client:
        info = client.info()
    assert info["loading"] == 1
    assert "relay_used_memory" in info
    assert not {"used_memory", "connected_slaves", "role", "keyspace_hits"} & set(info)


def settings_of(server, *names):
    with connect(server.port) as client:
        found = client.config_get(*names)
    return [found[name] for name in names]


def test_a_setting_goes_to_the_server_that_it_is_about(start, upstream):
    relay = start_relay(start, upstream)
    with Talk(relay.port) as admin:
        admin.ok("CONFIG SET maxmemory 100mb; CONFIG SET relay-maxmemory 50mb")
        admin.ok("CONFIG SET proto-max-bulk-len 2mb timeout 77 hz 20; CONFIG SET relay-proto-max-bulk-len 3mb")
        for pairs in ("timeout 1 hz bad", "timeout bad hz 30", "slowlog-max-len 1 maxmemory bad"):
            assert admin.call(f"CONFIG SET {pairs}").startswith(b"-ERR CONFIG SET failed")
    names = ("maxmemory", "proto-max-bulk-len", "hz", "slowlog-max-len", "dir")
    assert settings_of(relay, *names) == settings_of(upstream, *names)
    assert settings_of(upstream, *names[:4], "timeout") == [str(100 << 20), str(2 << 20), "20", "128", "0"]
    assert settings_of(relay, "relay-maxmemory", "timeout") == [str(50 << 20), "77"]


def test_only_the_output_limit_of_replicas_is_the_stores(start, upstream):
    relay, name = start_relay(start, upstream), "client-output-buffer-limit"
    call(upstream.port, "CONFIG", "SET", name, "replica 9000000 0 0")
    assert call(relay.port, "CONFIG", "SET", name, "pubsub 7000000 0 0") == b"OK"
    assert settings_of(relay, name) == ["normal 0 0 0 slave 9000000 0 0 pubsub 7000000 0 0"]
    assert call(relay.port, "CONFIG", "SET", name, "replica 8000000 0 0 pubsub 6000000 0 0") == b"OK"
    assert settings_of(upstream, name) == ["normal 0 0 0 slave 8000000 0 0 pubsub 33554432 8388608 60"]


@pytest.mark.parametrize("with_file", ["relay store", "relay", "store"])
def test_rewrite_says_ok_only_if_both_have_saved(stack, start, peer, tmp_path, with_file):
    files = {name: tmp_path / f"{name}.conf" for name in with_file.split()}
    for file in files.values():
        file.write_text("tcp-keepalive 60\n")
    store = start_store(stack, peer, *([files["store"]] if "store" in files else []))
    relay = start_relay(lambda *flags: start(*([files["relay"]] if "relay" in files else []), *flags), store)
    with Talk(relay.port) as admin:
        reply = admin.ok("CONFIG SET notify-keyspace-events Ex; CONFIG SET timeout 77").call("CONFIG REWRITE")
    expected = {"relay store": b"+OK", "relay": b"-ERR Done at the relay,", "store": b"-ERR Done at the upstream,"}
    assert reply.startswith(expected[with_file])
    lines = {"relay": "timeout 77", "store": 'notify-keyspace-events "xE"'}
    assert all(lines[name] in file.read_text() for name, file in files.items())


def test_counters_and_the_slow_log_cover_both_servers(start, upstream):
    with connect(start_relay(start, upstream).port) as client:
        client.config_set("slowlog-log-slower-than", 0)
        client.config_set("relay-upstream-sentinel-pass", "hunter2")
        assert "hunter2" not in str(client.slowlog_get(100))
        client.get("missing")
        client.publish("news", "hello")
        assert {b"GET missing", b"PUBLISH news hello"} <= {entry["command"] for entry in client.slowlog_get(100)}
        assert client.info("commandstats")["cmdstat_get"]["calls"] == client.info()["keyspace_misses"] == 1
        client.config_set("slowlog-log-slower-than", -1)
        assert client.config_resetstat()
        assert client.slowlog_reset()
        assert client.slowlog_len() == client.info()["keyspace_misses"] == client.info()["pubsub_bytes_published"] == 0


@with_redis_6
def test_the_store_judges_a_transaction_and_a_database(stack, start, peer, protocol):
    store = start_store(stack, peer, "--databases", 32)
    relay = start_relay(start, store)
    pipelines = [
        "MULTI; SET k v; MULTI; EXEC; GET k",
        "MULTI; MULTI; SET k v; EXEC; GET k",
        "MULTI; SET k v; WATCH k; EXEC; GET k",
        "MULTI; PUBLISH c m; WATCH k; EXEC; MULTI; MULTI; DISCARD; MULTI; PING; EXEC",
        "SELECT 20; SET k v; SELECT 32; GET k",
        "MULTI; SELECT 20; EXEC; SET k v; SELECT 0; GET k",
    ]
    for pipeline in pipelines:
        heard = []
        for server in (relay, store):
            call(store.port, "FLUSHALL")
            with Talk(server.port) as client:
                client.call(f"HELLO {protocol}")
                client.send(pipeline)
                heard.append([client.read() for _ in pipeline.split("; ")])
        assert heard[0] == heard[1], pipeline


def test_a_relay_behind_such_a_relay_gets_the_same(start, upstream):
    edge = start_relay(start, start_relay(start, upstream))
    call(upstream.port, "CONFIG", "SET", "maxmemory", "300mb")
    with connect(edge.port) as client, subscribed(client, "news") as listener:
        assert client.info()["maxmemory"] == 300 << 20
        assert call(edge.port, "HELLO", 2)[:4] == call(upstream.port, "HELLO", 2)[:4]
        client.publish("news", b"x" * 100_000)
        assert receive(listener)[2] == b"x" * 100_000
