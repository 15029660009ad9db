"""Several relays answer PUBSUB and PUBLISH as the one Redis behind them would."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest
import servers
from support import CLIENTS, HOST, SERVER, eventually, run
from upstreams import MASTER_NAME, PATIENT, SLOTS, Cluster, Wire, call, joined, linked, status, url, watched_pair

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")
KINDS = [("subscribe", "NUMSUB", "CHANNELS"), ("ssubscribe", "SHARDNUMSUB", "SHARDCHANNELS")]


@pytest.fixture
def relays(start, upstream):
    """The first has pass-through."""
    return [joined(start("--upstream", url(upstream.port), "--upstream-passthrough", it)) for it in ("yes", "no")]


def assert_counts_as_one_server(relays, direct, listen, name="news"):
    for verb, numsub, channels in KINDS:
        listeners = [listen(node, verb, name) for node in (*relays, *relays, relays[1], direct)]
        listeners.append(listen(relays[1], verb, "far"))
        for relay in relays:
            counts = call(relay.port, "PUBSUB", numsub, name, "nobody", "far", name)
            assert counts == [name.encode(), 6, b"nobody", 0, b"far", 1, name.encode(), 6]
            assert sorted(call(relay.port, "PUBSUB", channels, "[^_]*")) == [b"far", name.encode()]
            assert call(relay.port, "PUBSUB", channels, "f*") == [b"far"]
        with Wire(relays[0].port) as asker:
            for left, listener in zip(range(5, -1, -1), listeners, strict=False):
                listener.call(verb.replace("sub", "unsub"))
                assert asker.call("PUBSUB", numsub, name)[1] == left
            for _ in range(50):
                listeners[-1].call(verb.replace("sub", "unsub"))
                assert asker.call("PUBSUB", channels, "[^_]*") == []
                listeners[-1].subscribe(verb, "far")
                assert asker.call("PUBSUB", channels, "[^_]*") == [b"far"]


def test_counts_over_one_server(relays, upstream, listen):
    assert_counts_as_one_server(relays, upstream, listen)


def test_counts_over_a_sentinel(stack, start, peer, tmp_path, listen):
    master, _, sentinel = watched_pair(stack, peer, tmp_path, "secret")
    assert call(master.port, "ACL", "SETUSER", "default", "nopass", password="secret") == b"OK"
    flags = ("--upstream", url(sentinel.port), "--upstream-sentinel-master", MASTER_NAME)
    assert_counts_as_one_server([joined(start(*flags)) for _ in range(2)], master, listen)


def test_counts_over_a_cluster_whose_slots_move(stack, start, peer, listen):
    cluster = Cluster(stack, peer)
    relays = [joined(start("--upstream", url(master.port))) for master in cluster.masters[:2]]
    assert_counts_as_one_server(relays, cluster.masters[2], listen, cluster.channel_at(2, "news"))

    source = next(it for it in cluster.masters if b"__aecast__:{counts}" in call(it.port, "PUBSUB", "SHARDCHANNELS"))
    with cluster.migrating("{counts}", source, next(it for it in cluster.masters if it is not source)):
        for _ in range(3):
            listen(relays[1], "subscribe", "later")
    eventually(lambda: call(relays[0].port, "PUBSUB", "NUMSUB", "later")[1] == 3, "the relays to follow the slot")


def test_a_master_that_has_lost_its_slots_is_asked_too(stack, start, peer, listen):
    cluster = Cluster(stack, peer, bounds=(0, 1, SLOTS // 2, SLOTS))
    emptied, heir = cluster.masters[:2]
    for node in cluster.nodes:
        call(node.port, "CONFIG", "SET", "cluster-allow-replica-migration", "no")
    old = joined(start("--upstream", url(heir.port)))
    for node in (old, old, emptied):
        listen(node, "subscribe", "news")
    # The empty name has slot 0.
    with cluster.migrating("", emptied, heir):
        pass
    new = joined(start("--upstream", url(heir.port)))
    assert [status(relay)["address"] for relay in (old, new)] == [f"{HOST}:{it.port}" for it in (emptied, heir)]
    eventually(lambda: call(new.port, "PUBSUB", "NUMSUB", "news")[1] == 3, "the relay to hear of the master")
    for relay in (old, new):
        assert call(relay.port, "PUBSUB", "CHANNELS") == [b"news"]
        assert call(relay.port, "PUBSUB", "NUMSUB", "news")[1] == 3


def test_a_clusters_replicas_are_asked_and_not_waited_for(stack, start, peer, listen):
    """A Cluster client such as ioredis subscribes at any node."""
    cluster = Cluster(stack, peer)
    # A Cluster names a replica only once something has been replicated to it.
    for n, master in enumerate(cluster.masters):
        call(master.port, "SET", cluster.channel_at(n), "value")
    relay, shard = joined(start("--upstream", url(cluster.masters[0].port), *PATIENT)), cluster.channel_at(0)
    for node in (relay, *cluster.nodes):
        listen(node, "subscribe", "news")
    listen(cluster.replicas[0], "ssubscribe", shard)
    listen(cluster.replicas[0], "subscribe", "rare")
    with Wire(relay.port) as asker:
        eventually(lambda: asker.call("PUBSUB", "NUMSUB", "news")[1] == 7, "the relay to hear of the replicas")
        assert asker.call("PUBSUB", "SHARDNUMSUB", shard)[1] == 1
        assert sorted(asker.call("PUBSUB", "CHANNELS")) == [b"news", b"rare"]

        frozen, dead = (replica.process for replica in cluster.replicas[1:])
        frozen.send_signal(signal.SIGSTOP)
        assert [asker.call("PUBSUB", "NUMSUB", "news")[1] for _ in range(50)] == [6] * 50
        frozen.send_signal(signal.SIGCONT)
        eventually(lambda: asker.call("PUBSUB", "NUMSUB", "news")[1] == 7, "the replica to count again")
        dead.kill()
        dead.wait()
        assert [asker.call("PUBSUB", "NUMSUB", "news")[1] for _ in range(50)] == [6] * 50


def test_a_count_waits_out_a_restart_of_the_upstream(stack, start, peer, upstream):
    relay = joined(start("--upstream", url(upstream.port), *PATIENT))
    upstream.process.kill()
    upstream.process.wait()
    asker = stack.enter_context(Wire(relay.port))
    asker.send(("PUBSUB", "NUMSUB", "news"))
    # It takes longer than a relay waits under `upstream-loss keep`, and the relay is let in last.
    time.sleep(2)
    successor = stack.enter_context(servers.running(peer, "--requirepass", "secret", port=upstream.port))
    stack.enter_context(Wire(successor.port, password="secret")).subscribe("subscribe", "news")
    call(successor.port, "CONFIG", "SET", "requirepass", "", password="secret")
    assert asker.read() == [b"news", 1]


def test_a_count_waits_out_a_pause_that_outlasts_the_timeout(start, upstream, listen):
    relay = joined(start("--upstream", url(upstream.port), "--upstream-timeout", 2))
    listen(upstream, "subscribe", "news")
    call(upstream.port, "CLIENT", "PAUSE", 5000, "WRITE")
    assert call(relay.port, "PUBSUB", "NUMSUB", "news") == [b"news", 1]


def test_a_count_that_cannot_be_had_closes_its_client(start, upstream, listen):
    relay = joined(start("--upstream", url(upstream.port), "--upstream-timeout", 3))
    bystander = listen(relay, "subscribe", "news")
    listen(upstream, "subscribe", *[f"channel-{number:0200}" for number in range(5000)])
    with Wire(upstream.port) as admin:
        # First the upstream has no room for a side link, and then the list costs each its connection.
        for setting in (("maxclients", 1), ("maxclients", 100, "client-output-buffer-limit", "normal 100kb 0 0")):
            assert admin.call("CONFIG", "SET", *setting) == b"OK"
            assert call(relay.port, "PUBSUB", "CHANNELS") is None
    eventually(lambda: call(relay.port, "PUBSUB", "NUMSUB", "news") == [b"news", 1], "a count")
    call(upstream.port, "PUBLISH", "news", "end")
    assert bystander.payloads(b"end") == []


def test_counts_in_a_transaction(relays, listen):
    for _ in range(3):
        listen(relays[1], "subscribe", "news")
    questions = [("PUBSUB", "NUMSUB", "news"), ("PUBLISH", "news", "x"), ("PUBSUB", "CHANNELS")]
    for data, replies in (([], []), ([("INCR", "n")], [1])):
        with Wire(relays[0].port) as client:
            commands = [("MULTI",), *data, *questions, ("EXEC",)]
            client.send(*commands)
            assert [client.read() for _ in commands][-1] == [*replies, [b"news", 3], 1, [b"news"]]


def test_publish_counts_receivers_here_and_the_others_at_the_upstream(relays, upstream, listen):
    here, there = relays
    with Wire(here.port) as publisher:

        def counts():
            publisher.send(*[("PUBLISH", channel, "x") for channel in ["news"] * 3 + ["other"] * 2 + ["news"]])
            return [publisher.read() for _ in range(6)]

        arrivals = [
            (there, "subscribe", "news", 1, 0),
            (there, "subscribe", "news", 1, 0),
            (upstream, "psubscribe", "*", 2, 1),
            (here, "subscribe", "news", 3, 1),
            (here, "subscribe", "news", 4, 1),
            (here, "psubscribe", "n*", 5, 1),
            (here, "psubscribe", "*e*", 6, 2),
        ]
        for node, verb, name, news, other in arrivals:
            listen(node, verb, name)
            assert counts() == [news] * 3 + [other] * 2 + [news]

        publisher.send(*[("SSUBSCRIBE", "gone"), ("SUNSUBSCRIBE", "gone"), ("SPUBLISH", "gone", "x")] * 100)
        assert [publisher.read() for _ in range(300)][2::3] == [0] * 100


def test_a_publish_behind_a_data_command_does_not_count_the_relays_own_patterns(start, upstream, listen):
    flags = ("--upstream-passthrough", "yes", "--upstream-max-patterns", 2, "--history", "log.* 1 60")
    relay = linked(start("--upstream", url(upstream.port), *flags))
    listen(relay, "psubscribe", "app.1.*", "app.2.*", "app.3.*")
    listen(upstream, "subscribe", "app.5.x")
    eventually(lambda: status(relay)["covering_patterns"] and status(relay)["subscriptions"] == 2, "the cover")
    eventually(lambda: call(upstream.port, "PUBSUB", "NUMPAT") == 2, "the others to go")
    with Wire(relay.port) as client:
        assert client.call("PUBLISH", "behind.the.confirmations", "x") == 0
        for channel, count in (("app.1.x", 1), ("app.4.x", 0), ("app.5.x", 1), ("log.a", 0)):
            commands = [("MULTI",), ("SET", "k", "v"), ("PUBLISH", channel, "x"), ("EXEC",)]
            client.send(*commands, *commands[1:3])
            assert [client.read() for _ in range(6)][3:] == [[b"OK", count], b"OK", count], channel


def test_subscribers_that_come_and_go_never_hide_those_that_stay(relays, upstream, listen):
    listen(upstream, "subscribe", "news")
    done = threading.Event()

    def churn(relay):
        with Wire(relay.port) as client:
            while not done.is_set():
                client.subscribe("subscribe", "news").call("UNSUBSCRIBE")

    threads = [threading.Thread(target=churn, args=(relay,)) for relay in relays]
    for thread in threads:
        thread.start()
    with Wire(relays[0].port) as asker:
        seen = {asker.call("PUBSUB", "NUMSUB", "news")[1] for _ in range(500)}
    done.set()
    for thread in threads:
        thread.join()
    assert seen <= {1, 2, 3}


def test_clients_neither_hear_nor_forge_the_exchange(relays, upstream, listen):
    reserved = call(upstream.port, "PUBSUB", "SHARDCHANNELS")
    assert len(reserved) == 3
    spies = [listen(node, "psubscribe", "*") for node in (*relays, upstream)]
    eavesdropper = listen(upstream, "ssubscribe", *[name.decode() for name in reserved])
    listen(relays[1], "subscribe", "secret")
    for relay in relays:
        for name in reserved:
            assert "reserved" in str(call(relay.port, "SSUBSCRIBE", name))
            assert "reserved" in str(call(relay.port, "SPUBLISH", name, "x"))
            assert call(relay.port, "PUBSUB", "SHARDNUMSUB", name) == [name, 0]
        assert call(relay.port, "PUBSUB", "CHANNELS") == [b"secret"]
        assert call(relay.port, "PUBSUB", "SHARDCHANNELS") == []
    with Wire(relays[0].port) as client:
        client.send(("MULTI",), ("INCR", "n"), ("SPUBLISH", reserved[0], "forged"), ("EXEC",))
        assert isinstance([client.read() for _ in range(4)][-1], Exception)
    call(upstream.port, "PUBLISH", "end", "end")
    call(upstream.port, "SPUBLISH", reserved[0], "end")
    assert [spy.payloads(b"end") for spy in spies] == [[], [], []]
    overheard = b"".join(eavesdropper.payloads(b"end"))
    assert overheard
    assert b"secret" not in overheard
    assert b"forged" not in overheard


def test_a_list_has_no_name_that_the_store_would_keep_from_the_client(relays, upstream, listen):
    relay = relays[0]
    assert call(relay.port, "ACL", "SETUSER", "guest", "on", ">pw", "~*", "&*", "+@all") == b"OK"
    assert call(upstream.port, "ACL", "SETUSER", "guest", "on", ">pw", "~*", "&*", "+@all", "-pubsub") == b"OK"
    listen(upstream, "subscribe", "secret")
    with Wire(relay.port, username="guest", password="pw") as guest:
        assert guest.call("PUBSUB", "CHANNELS") == []
        for other in (("PING",), ("INCR", "n"), ("CLIENT", "LIST")):
            guest.send(("MULTI",), other, ("PUBSUB", "CHANNELS"), ("EXEC",))
            assert "secret" not in str([guest.read() for _ in range(4)])
    assert call(relay.port, "PUBSUB", "CHANNELS") == [b"secret"]


def test_a_frozen_relay_counts_as_one_and_a_dead_one_as_none(relays, listen):
    here, there = relays
    for node in (here, here, there, there, there):
        listen(node, "subscribe", "news")
    there.process.send_signal(signal.SIGSTOP)
    with Wire(here.port) as asker:
        started = time.monotonic()
        asker.send(*[("PUBSUB", "NUMSUB", "news")] * 100)
        assert [asker.read()[1] for _ in range(100)] == [3] * 100
        assert time.monotonic() - started < 25, "each question waited for the frozen relay"
        there.process.send_signal(signal.SIGCONT)
        eventually(lambda: asker.call("PUBSUB", "NUMSUB", "news")[1] == 5, "the relay to count again")
        there.process.kill()
        there.process.wait()
        assert asker.call("PUBSUB", "NUMSUB", "news")[1] == 2


@pytest.mark.parametrize(
    ("denied", "state", "count"),
    [("-ssubscribe", "partial", 3), ("-spublish", "partial", 3), ("-pubsub", "partial", 5)],
)
def test_an_upstream_that_denies_a_right(start, upstream, listen, denied, state, count):
    assert call(upstream.port, "ACL", "SETUSER", "default", denied) == b"OK"
    here, there = [linked(start("--upstream", url(upstream.port))) for _ in range(2)]
    for node in (here, here, there, there, there):
        listen(node, "subscribe", "news")
    for _ in range(3):
        eventually(lambda: call(here.port, "PUBSUB", "NUMSUB", "news")[1] == count, "the count")
    assert status(here)["counts"] == state
    (warning,) = [line for line in here.log.read_text().splitlines() if "NOPERM" in line]
    assert denied[1:] in warning

    assert call(upstream.port, "ACL", "SETUSER", "default", "+@all") == b"OK"
    for relay in (there, here):
        eventually(lambda r=relay: call(r.port, "PUBSUB", "NUMSUB", "news") and status(r)["counts"] == "exact", "a try")
    assert call(here.port, "PUBSUB", "NUMSUB", "news")[1] == 5


def test_long_questions_and_long_lists_cost_no_link(relays, upstream, listen):
    names = [f"channel-{number:040}" for number in range(20_000)]
    listen(relays[1], "subscribe", *names)
    listen(relays[1], "subscribe", *names[::2])
    assert call(upstream.port, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 512kb 0 0") == b"OK"
    assert call(relays[0].port, "PUBSUB", "NUMSUB", *names)[1::2] == [2, 1] * 10_000
    assert sorted(call(relays[0].port, "PUBSUB", "CHANNELS")) == [name.encode() for name in names]
    assert [status(relay)["losses"] for relay in relays] == [0, 0]


def test_a_flood_of_questions_costs_no_link_and_stops_no_message(relays, upstream, listen, stack):
    assert call(upstream.port, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0") == b"OK"
    listeners = [listen(relay, "subscribe", "news") for relay in (*relays, relays[1])]
    question = ("PUBSUB", "NUMSUB", "news", *[f"room-{number:0200}" for number in range(20)])
    askers = [stack.enter_context(Wire(relays[0].port)) for _ in range(100)]
    for asker in askers:
        asker.send(*[question] * 10)
    assert call(relays[1].port, "PUBLISH", "news", "x") == 3
    assert [listener.read()[-1] for listener in listeners] == [b"x"] * 3
    assert {asker.read()[1] for asker in askers for _ in range(10)} == {3}
    assert [(status(relay)["losses"], status(relay)["counts"]) for relay in relays] == [(0, "exact")] * 2


def test_counts_stay_exact_when_the_upstream_closes_or_pauses_the_side_links(relays, upstream, listen):
    for _ in range(3):
        listen(relays[1], "subscribe", "news")
    for trouble in (("PING",), ("CLIENT", "KILL", "TYPE", "normal"), ("CLIENT", "PAUSE", 1200, "WRITE")):
        call(upstream.port, *trouble)
        assert call(relays[0].port, "PUBSUB", "NUMSUB", "news")[1] == 3, trouble


def test_socket_io_across_two_relays(relays):
    urls = " ".join(url(relay.port) for relay in relays)
    environment = {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": urls}
    suite = Path(__file__).with_name("node") / "socket-io.test.js"
    output = run(["node", "--test-reporter=tap", "--test-force-exit", suite], env=os.environ | environment)
    assert "\n# pass 4\n" in output
