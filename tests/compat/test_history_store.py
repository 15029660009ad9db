"""`history-store upstream`: history and queue groups that relays share through a real Redis or Valkey."""

import signal
import socket
import time
from collections import Counter
from contextlib import ExitStack

import pytest
import redis
import servers
from support import HOST, SERVER, connect, eventually
from upstreams import OPEN, Cluster, Publisher, Wire, call, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has history")

MANUAL = servers.ROOT / "docs/history.md"
SCRIPT = servers.ROOT / "src/relay/messages/keep.lua"
STREAM = "__aecast__:history:{#kept.a}"
GROUP = "__group__:workers:kept.a"


@pytest.fixture
def relay_of(start):
    def relay_of(upstream, *flags, rule="kept.* 100000 600", login=""):
        shares = ("--history", rule, "--history-store", "upstream", "--queue-groups", "yes")
        relay = linked(start("--upstream", url(upstream.port, login), *shares, *OPEN, *flags))
        eventually(lambda: status(relay)["history_store"] != "unknown", "the check of the store")
        eventually(lambda: status(relay)["subscriptions"] == 3, "the rule's pattern, and both kinds of announcement")
        return relay

    return relay_of


@pytest.fixture
def relay(relay_of, upstream):
    return relay_of(upstream)


def publish(node, payloads, channel="kept.a"):
    with Wire(node.port) as wire:
        wire.send(*[("PUBLISH", channel, payload) for payload in payloads])
        replies = [wire.read() for _ in payloads]
    assert all(isinstance(reply, int) for reply in replies), replies[0]
    return replies


def kept(reader, count):
    """The next messages, as (epoch, number, payload)."""
    messages = [reader.read()[-1].split(b" ", 1) for _ in range(count)]
    return [(id[:12].decode(), int(id[13:]), payload) for id, payload in messages]


def numbers(reader, count):
    return [number for _, number, _ in kept(reader, count)]


def summary(relay, channel="kept.a"):
    return call(relay.port, "PUBSUB", "HISTORY", channel)[1::2]


def stat(node, name, section="stats"):
    with connect(node.port) as client:
        return client.info(section).get(name)


def drain(members):
    """What each has been sent."""
    for member in members:
        member.send(("PING", "end"))
    return [member.payloads(b"end") for member in members]


def test_ids_are_the_same_at_every_relay_and_plain_subscribers_see_no_change(relay_of, upstream, listen):
    relays = [relay_of(upstream) for _ in range(2)]
    readers = [listen(relay, "subscribe", "__since__:0:kept.a") for relay in relays]
    plain = [listen(node, "psubscribe", "*") for node in (upstream, *relays)]
    with (
        Publisher(relays[0].port, "PUBLISH", "kept.a", "p") as one,
        Publisher(relays[1].port, "PUBLISH", "kept.a", "q") as two,
    ):
        one.goes_on()
        readers.append(listen(relay_of(upstream), "subscribe", "__since__:0:kept.a"))
        two.goes_on()
    publish(relays[0], ["end"])
    total = len(one.accepted) + len(two.accepted)
    first, *others = [kept(reader, total) for reader in readers]
    assert all(heard == first for heard in others)
    assert [number for _, number, _ in first] == list(range(1, total + 1))
    payloads = [payload for *_, payload in first]
    assert (one.own(payloads), two.own(payloads)) == (one.accepted, two.accepted)
    assert all(listener.payloads(b"end") == payloads for listener in plain)
    assert [stat(relay, "history_messages_unkept") for relay in relays] == [0, 0]


def test_where_a_reader_starts(relay_of, upstream, listen):
    relay = relay_of(upstream, rule="kept.* 3 600")
    assert summary(relay) == [None, None, 0, 0]
    publish(relay, ["1", "2", "3", "4", "x" * 5000])
    epoch = summary(relay)[0][:12].decode()
    assert summary(relay) == [f"{epoch}-3".encode(), f"{epoch}-5".encode(), 3, 5002]
    cases = {"0": 3, f"{epoch}-1": 3, f"{epoch}-3": 4, f"{epoch}-5": 6, "$": 6, "other-4": 3, "ffffffffffff-4": 3}
    readers = {id: listen(relay, "subscribe", f"__since__:{id}:kept.a") for id in cases}
    last = listen(relay, "subscribe", "__last__:kept.a")
    assert last.read()[-1] == b"x" * 5000
    for id, first in cases.items():
        assert numbers(readers[id], 6 - first) == list(range(first, 6))
    publish(relay, ["6"])
    assert all(numbers(reader, 1) == [6] for reader in readers.values())
    lasts = [last, listen(relay, "subscribe", "__last__:kept.a")]
    assert [it.read()[-1] for it in lasts] == [b"6", b"6"]
    assert drain(lasts) == [[], []]
    assert "history-store" in str(call(relay.port, "PSUBSCRIBE", "__last__:kept.*"))


def test_names_and_payloads_are_bytes_and_a_live_reader_gets_more_than_is_kept(relay_of, upstream, stack):
    relay = relay_of(upstream, rule="* 1 600")
    payloads = [b"", b"\r\n\0\xff", b"x" * 100_000, *[b"%d" % number for number in range(500)]]
    for channel in (b"}", b"{a}b", b"a}:state", b"\xff\0 \r\n"):
        reader = stack.enter_context(Wire(relay.port))
        assert reader.call("SUBSCRIBE", b"__since__:$:" + channel)[0] == b"subscribe"
        publish(relay, payloads, channel)
        assert [payload for *_, payload in kept(reader, len(payloads))] == payloads
        assert summary(relay, channel)[2] == 1


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_pipeline_over_many_channels_shares_its_calls_and_none_of_its_errors(relay_of, upstream, listen, size):
    channels = [f"kept.{number:02}" for number in range(20)]
    broken, followed = channels[4:6]
    relay = relay_of(upstream)
    call(upstream.port, "SET", f"__aecast__:history:{{#{broken}}}:state", "not a hash")
    reader = listen(relay, "subscribe", f"__since__:0:{followed}")
    member = listen(relay, "subscribe", f"__group__:workers:{followed}")
    plain = [listen(node, "psubscribe", "kept.*") for node in (relay, upstream)]
    order = [name for number, channel in enumerate([*channels, "other.0"] * 5) for name in [channel] * (1 + number % 2)]
    messages = [(channel, (b"%03d" % number).ljust(size)) for number, channel in enumerate(order)]
    calls = stat(upstream, "cmdstat_eval", "commandstats")["calls"]
    with Wire(relay.port) as client:
        client.send(*[("PUBLISH", *message) for message in messages])
        replies = [client.read() for _ in messages]
    if size == 1:
        assert stat(upstream, "cmdstat_eval", "commandstats")["calls"] - calls < 50
    for channel, reply in zip(order, replies, strict=True):
        assert "WRONGTYPE" in str(reply) if channel == broken else reply == {followed: 4, "other.0": 0}.get(channel, 2)

    published = [[channel.encode(), payload] for channel, payload in messages if channel not in (broken, "other.0")]
    assert all([listener.read()[2:] for _ in published] == published for listener in plain)
    own = [payload for channel, payload in messages if channel == followed]
    assert [member.read()[-1] for _ in own] == own
    for who in (reader, listen(relay, "subscribe", f"__since__:0:{followed}")):
        assert [message[1:] for message in kept(who, len(own))] == list(enumerate(own, 1))
    assert (stat(relay, "history_messages_unkept"), status(relay)["losses"]) == (0, 0)

    call(upstream.port, "CONFIG", "SET", "maxmemory", 1)
    with Wire(relay.port) as client:
        client.send(*[("PUBLISH", channel, "x") for channel in channels])
        assert {type(client.read()) for _ in channels} == {redis.exceptions.OutOfMemoryError}


def test_a_share_that_is_given_back_never_returns_to_its_giver(upstream, listen):
    """The relay may be unable to renew its lease for a while."""
    state, script = f"{STREAM}:state", SCRIPT.read_text()
    inboxes = [listen(upstream, "ssubscribe", f"{STREAM}:{relay}") for relay in "ab"]
    for relay in "ab":
        call(upstream.port, "HSET", state, f"@{relay}:g", f"1 1 1 {2**52}")
    for relay in "ab":
        call(upstream.port, "EVAL", script, 2, STREAM, state, "kept.a", 0, f"@{relay}:g", "one", "two")
    assert drain(inboxes) == [[], [b"*3\r\n$1\r\ng\r\n$3\r\none\r\n$3\r\ntwo\r\n"]]


def test_seconds_hold_and_keys_go_but_a_reader_keeps_the_epoch(relay_of, upstream, listen):
    relay = relay_of(upstream, rule="kept.* 100 5")
    reader = listen(relay, "subscribe", "__since__:0:kept.a")
    publish(relay, range(10))
    publish(relay, ["unread"], "kept.b")
    # The first ten expire while the next three are a second old. Oversleeping does no harm until those expire too.
    time.sleep(4)
    publish(relay, range(3))
    time.sleep(1.1)
    assert numbers(listen(relay, "subscribe", "__since__:0:kept.a"), 3) == [11, 12, 13]
    eventually(lambda: call(upstream.port, "KEYS", "*") == [f"{STREAM}:state".encode()], "the keys to go")
    # By then the state would have gone too, had the reader not kept it.
    time.sleep(2)
    publish(relay, ["later"])
    heard = kept(reader, 14)
    assert heard[-1] == (heard[0][0], 14, b"later")


def test_a_transaction_with_data_is_kept_unless_it_is_aborted(relay_of, upstream, listen):
    relay = relay_of(upstream, "--upstream-passthrough", "yes")
    reader = listen(relay, "subscribe", "__since__:0:kept.a")
    with Wire(relay.port) as client:
        client.send(("MULTI",), ("SET", "k", 1), ("PUBLISH", "kept.a", "with data"), ("EXEC",))
        assert [client.read() for _ in range(4)][-1] == [b"OK", 1]
        assert client.call("WATCH", "k") == b"OK"
        call(upstream.port, "SET", "k", 2)
        client.send(("MULTI",), ("PUBLISH", "kept.a", "aborted"), ("EXEC",))
        assert [client.read() for _ in range(3)][-1] is None
        client.send(("MULTI",), ("PUBLISH", "kept.a", "alone"), ("PUBLISH", "other", "x"), ("EXEC",))
        assert [client.read() for _ in range(4)][-1] == [1, 0]
        client.send(("SET", "k", 3), ("PUBLISH", "kept.a", "behind a write"), ("SELECT", 1), ("GET", "k"))
        assert [client.read() for _ in range(4)] == [b"OK", 1, b"OK", None]
        client.send(("MULTI",), ("SET", "k", 1), ("PUBLISH", "kept.a", "in another database"), ("GET", "k"), ("EXEC",))
        assert [client.read() for _ in range(5)][-1] == [b"OK", 1, b"1"]
    assert call(upstream.port, "GET", "k") == b"3"
    expected = list(enumerate([b"with data", b"alone", b"behind a write", b"in another database"], 1))
    for who in (reader, listen(relay, "subscribe", "__since__:0:kept.a")):
        assert [message[1:] for message in kept(who, 4)] == expected


def test_a_transaction_says_which_right_its_user_lacks(relay_of, upstream, listen):
    relay = relay_of(upstream, "--upstream-passthrough", "yes")
    subscriber = listen(relay, "subscribe", "kept.a")
    user = ("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "&*", "+@all")
    assert [call(node.port, *user) for node in (upstream, relay)] == [b"OK"] * 2
    with Wire(relay.port, username="app", password="secret") as client:

        def transaction(channel):
            client.send(("MULTI",), ("SET", "app:k", 1), ("PUBLISH", channel, "x"), ("GET", "app:k"), ("EXEC",))
            return [client.read() for _ in range(5)][-1]

        assert "history-store upstream" in str(transaction("kept.a"))
        assert client.call("GET", "app:k") is None
        assert transaction("other") == [b"OK", 0, b"1"]
        assert client.call("PUBLISH", "kept.a", "x") == 1
        call(upstream.port, *user, "~__aecast__:*")
        assert transaction("kept.a") == [b"OK", 1, b"1"]
    assert summary(relay)[2] == 2
    assert drain([subscriber]) == [[b"x", b"x"]]


def test_an_older_snapshot_gives_no_id_twice(relay_of, stack, peer, tmp_path, listen):
    upstream = stack.enter_context(servers.running(peer, "--dir", str(tmp_path)))
    relay = relay_of(upstream, "--upstream-loss", "keep")
    stayer = listen(relay, "subscribe", "__since__:0:kept.a")
    publish(relay, range(5))
    call(upstream.port, "SAVE")
    publish(relay, range(5))
    epoch = kept(stayer, 10)[0][0]
    upstream.process.kill()
    upstream.process.wait()
    stack.enter_context(servers.running(peer, "--dir", str(tmp_path), port=upstream.port))
    publish(relay_of(upstream), ["new"] * 7)
    for reader in (stayer, listen(relay, "subscribe", f"__since__:{epoch}-10:kept.a")):
        heard = kept(reader, 7)
        assert heard[0][0] != epoch
        assert [message[1:] for message in heard] == [(number, b"new") for number in range(1, 8)]


@pytest.mark.parametrize(("key", "left"), [(STREAM, []), (f"{STREAM}:state", [1, 2])], ids=["stream", "state"])
def test_losing_a_key_gives_no_id_twice(relay, upstream, listen, key, left):
    publish(relay, ["old", "old"])
    last = summary(relay)[1]
    eventually(lambda: status(relay)["history_channels"] == 0, "the relay to forget the channel")
    assert call(upstream.port, "DEL", key) == 1
    reader = listen(relay, "subscribe", "__since__:0:kept.a")
    assert numbers(reader, len(left)) == left
    publish(relay, ["new"])
    assert reader.read()[-1].split() == [summary(relay)[1], b"new"]
    assert summary(relay)[1] > last


def test_the_longest_message_costs_no_relay_its_link(relay_of, upstream, listen):
    entry, other = relay_of(upstream), relay_of(upstream)
    listeners = [listen(other, "subscribe", name) for name in ("kept.a", "__last__:kept.a", GROUP)]
    assert "client-output-buffer-limit" in str(call(entry.port, "PUBLISH", "kept.a", b"x" * (7 << 20)))
    payloads = [b"x" * (6 << 20), *[b"%d" % number * 17_000 for number in range(20)]]
    for payload in payloads[:1], payloads[1:]:
        publish(other, payload)
        assert all([listener.read()[-1] for _ in payload] == payload for listener in listeners)
    assert [status(relay)["losses"] for relay in (entry, other)] == [0, 0]


def test_a_direct_publish_is_a_gap_unless_it_uses_the_script(relay_of, upstream, listen):
    relay, other = relay_of(upstream), relay_of(upstream)
    publish(relay, ["first"])
    publish(upstream, ["direct"] * 3)
    eventually(lambda: all(stat(node, "history_messages_unkept") == 3 for node in (relay, other)), "the count")
    eventually(lambda: "without being kept" in relay.log.read_text(), "the warning")
    eventually(lambda: call(upstream.port, "HGET", f"{STREAM}:state", "last") == b"2", "the gap")
    last = listen(relay, "subscribe", "__last__:kept.a")
    publish(upstream, ["live"])
    assert last.read()[-1] == b"live", "the first is not the last any more"
    eventually(lambda: stat(other, "history_messages_unkept") == 4, "the count")
    call(upstream.port, "EVAL", SCRIPT.read_text(), 2, STREAM, f"{STREAM}:state", "kept.a", 100, 600, "script")
    heard = kept(listen(other, "subscribe", "__since__:0:kept.a"), 2)
    assert [message[1:] for message in heard] == [(1, b"first"), (3, b"script")]


def test_a_long_catch_up_goes_at_the_readers_pace_and_a_crowd_shares_it(relay_of, upstream, listen):
    relay = relay_of(upstream, "--history-memory", "1mb", "--client-output-buffer-limit", "pubsub 1mb 0 0")
    for _ in range(6):
        publish(relay, [b"x" * 50_000] * 200)
    stalled = listen(relay, "subscribe", "__since__:0:kept.a")
    publish(relay, ["live"])
    assert numbers(stalled, 1201) == list(range(1, 1202))
    assert status(relay)["losses"] == 0

    publish(relay, [b"y" * 100] * 1000, "kept.b")
    before = stat(upstream, "total_net_output_bytes")
    crowd = [listen(relay, "subscribe", "__since__:0:kept.b") for _ in range(30)]
    assert all(numbers(reader, 1000) == list(range(1, 1001)) for reader in crowd)
    assert stat(upstream, "total_net_output_bytes") - before < 5 * 1000 * 100


@pytest.mark.parametrize("view", ["__since__:0", "__last__", "__group__:g"])
def test_what_a_relay_holds_for_each_channel_counts_against_its_memory(relay_of, upstream, stack, view):
    relay = relay_of(upstream, "--memory-limit", "32mb")
    before, bound = (stat(relay, name, "memory") for name in ("used_memory", "memory_bound_subscriptions"))
    client = stack.enter_context(Wire(relay.port))
    for first in range(0, 100_000, 100):
        reply = client.call("SUBSCRIBE", *[f"{view}:kept.{number}" for number in range(first, first + 100)])
        if isinstance(reply, redis.exceptions.OutOfMemoryError):
            break
        assert all(client.read()[0] == b"subscribe" for _ in range(99))
    eventually(lambda: bound / 2 < stat(relay, "used_memory", "memory") - before < bound * 1.1, "about the bound")


def test_the_documented_rights_are_enough_and_less_is_an_error(relay_of, upstream, listen):
    documented = next(line for line in MANUAL.read_text().splitlines() if line.startswith("ACL SETUSER"))
    assert call(upstream.port, *documented.split()) == b"OK"
    relay = relay_of(upstream, login="relay:password@")
    member = listen(relay, "subscribe", GROUP)
    publish(relay, ["x" * 5000])
    assert numbers(listen(relay, "subscribe", "__since__:0:kept.a"), 1) == [1]
    assert len(member.read()[-1]) == 5000
    assert status(relay)["history_store"] == "ok"

    for missing in ("-eval", "-xadd", "resetkeys"):
        call(upstream.port, *documented.split(), missing)
        relay = relay_of(upstream, login="relay:password@")
        assert status(relay)["history_store"] == "refused"
        assert "history-store upstream" in relay.log.read_text()
        assert "history-store upstream" in str(call(relay.port, "PUBLISH", "kept.a", "x"))
        assert call(relay.port, "PUBLISH", "other", "x") == 0


def test_an_upstream_that_cannot_store_says_so(relay_of, start, upstream, listen):
    hub = relay_of(start())
    for request in (("PUBLISH", "kept.a", "x"), ("SUBSCRIBE", "__last__:kept.a")):
        assert "history-store upstream" in str(call(hub.port, *request))

    relay = relay_of(upstream)
    plain = listen(upstream, "subscribe", "kept.a")
    publish(relay, ["kept"])
    call(upstream.port, "CONFIG", "SET", "maxmemory", 1)
    assert isinstance(call(relay.port, "PUBLISH", "kept.a", "refused"), redis.exceptions.OutOfMemoryError)
    call(upstream.port, "CONFIG", "SET", "maxmemory", 0)
    assert listen(relay, "subscribe", "__last__:kept.a").read()[-1] == b"kept"
    assert drain([plain]) == [[b"kept"]]


def test_views_end_with_their_rule_and_leave_nothing_behind(relay, upstream, listen):
    assert "history rule" in str(call(relay.port, "SUBSCRIBE", "__group__:g:other"))
    viewers = [listen(relay, "subscribe", name) for name in ("__last__:kept.a", GROUP)]
    call(relay.port, "CONFIG", "SET", "history", "other 1 1")
    assert [viewer.read() for viewer in viewers] == [None, None]
    eventually(lambda: status(relay)["history_channels"] == 0, "the channel to go")
    eventually(lambda: not call(upstream.port, "PUBSUB", "SHARDCHANNELS", "*{#*"), "its subscriptions to go")


def test_a_group_shares_fairly_among_the_members_of_all_relays(relay_of, upstream, listen):
    relays = [relay_of(upstream, rule="kept.* 1 600") for _ in range(3)]
    members = [listen(relays[n], "subscribe", GROUP) for n in (0, 1, 1, 1)]
    auditor = listen(relays[2], "subscribe", "__group__:audit:kept.a")
    publish(relays[2], range(400))
    for number in range(400, 440):
        publish(relays[0], [number])
    assert [int(auditor.read()[-1]) for _ in range(440)] == list(range(440))
    shares = [[int(member.read()[-1]) for _ in range(110)] for member in members]
    assert sorted(job for share in shares for job in share) == list(range(440))

    relays[1].process.kill()
    eventually(lambda: len(call(upstream.port, "PUBSUB", "SHARDCHANNELS", f"{STREAM}:*")) == 2, "Redis to notice")
    publish(relays[2], range(50))
    assert [int(members[0].read()[-1]) for _ in range(50)] == list(range(50))


def test_no_job_is_lost_while_members_and_relays_come_and_go(relay_of, upstream, listen):
    steady, entry = relay_of(upstream), relay_of(upstream)
    member = listen(steady, "subscribe", GROUP)
    done = []
    with Publisher(entry.port, "PUBLISH", "kept.a", "p") as publisher:
        for _ in range(20):
            with listen(entry, "subscribe", GROUP) as visitor:
                publisher.goes_on(20)
                visitor.send(("UNSUBSCRIBE",))
                done += visitor.payloads(0)
        leaving = relay_of(upstream)
        visitor = listen(leaving, "subscribe", GROUP)
        publisher.goes_on()
        leaving.process.terminate()
        done += visitor.payloads()
        publisher.goes_on()
    done += [member.read()[-1] for _ in range(len(publisher.accepted) - len(done))]
    assert Counter(done) == Counter(publisher.accepted)


def test_a_group_turns_away_from_a_stalled_member_and_a_frozen_relay(relay_of, upstream, listen):
    relays = [relay_of(upstream) for _ in range(2)]
    quick, stalled = (listen(relay, "subscribe", GROUP) for relay in relays)
    stalled.connection._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)

    def quick_gets_all(payload):
        publish(relays[0], [payload] * 10)
        return len(drain([quick])[0]) == 10

    eventually(lambda: quick_gets_all(b"x" * 50_000), "the stalled member to be passed over")
    drain([stalled])
    eventually(lambda: not quick_gets_all(b"x"), "it to get its turns again")
    with ExitStack() as frozen:
        relays[1].process.send_signal(signal.SIGSTOP)
        frozen.callback(relays[1].process.send_signal, signal.SIGCONT)
        eventually(lambda: quick_gets_all(b"x"), "the lease to end")


def test_a_cluster_keeps_history_and_groups_through_a_migration(relay_of, stack, peer, listen):
    cluster = Cluster(stack, peer)
    relays = [relay_of(node) for node in cluster.masters[:2]]
    plain = listen(relays[1], "psubscribe", "*")
    channels = [f"kept.{number}" for number in range(12)]
    for channel in channels:
        publish(relays[0], range(100), channel)
        assert numbers(listen(relays[1], "subscribe", f"__since__:0:{channel}"), 100) == list(range(1, 101))
        # These cross the Cluster's bus, so they may come at any time after the publishes were answered.
        assert [plain.read()[2:] for _ in range(100)] == [[channel.encode(), b"%d" % n] for n in range(100)]

    reader = listen(relays[1], "subscribe", "__since__:0:kept.a")
    owner = cluster.slot_of(STREAM) * 3 // 16384
    source, target = cluster.masters[owner], cluster.masters[owner - 1]
    with Publisher(relays[0].port, "PUBLISH", "kept.a", "p") as publisher:
        publisher.goes_on()
        with cluster.migrating(STREAM, source, target):
            call(source.port, "MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", STREAM, f"{STREAM}:state")
        publisher.goes_on()
    assert not publisher.errors
    assert [payload for *_, payload in kept(reader, len(publisher.accepted))] == publisher.accepted
    assert sorted(plain.read()[-1] for _ in publisher.accepted) == sorted(publisher.accepted)
    assert [stat(relay, "history_messages_unkept") for relay in relays] == [0, 0]

    members = [listen(relay, "subscribe", GROUP) for relay in relays]
    publish(relays[0], range(100))
    assert sorted(int(member.read()[-1]) for member in members for _ in range(50)) == list(range(100))
    assert [int(plain.read()[-1]) for _ in range(100)] == list(range(100))
    publish(cluster.masters[2], ["direct"])
    eventually(lambda: stat(relays[0], "history_messages_unkept") == 1, "the count")
