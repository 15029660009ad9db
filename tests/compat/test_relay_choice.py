"""A relay stays with an upstream that is only paused, and leaves one that is the wrong one."""

import re
import time
from contextlib import ExitStack

import pytest
import servers
from middlebox import Middlebox
from support import HOST, SERVER, eventually
from upstreams import OPEN, QUICK_SYNC, Wire, call, is_in_sync, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")


@pytest.mark.parametrize("mode", ["WRITE", "ALL"])
def test_a_pause_that_outlasts_the_timeout_costs_no_link(start, stack, upstream, listen, mode):
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">secret", "&news", "+@pubsub", "+ping", "+multi", "+exec")
    relay = linked(start("--upstream", url(upstream.port, "relay:secret@"), "--upstream-timeout", 2, *OPEN))
    subscriber, direct = (listen(relay, "subscribe", "news"), listen(upstream, "psubscribe", "*"))
    publisher = stack.enter_context(Wire(relay.port))
    call(upstream.port, "CLIENT", "PAUSE", 4500, mode)
    publisher.send(("PUBLISH", "news", "held"))
    assert subscriber.call("PING") == [b"pong", b""]
    assert publisher.read() >= 1
    publisher.call("PUBLISH", "news", "end")
    assert subscriber.payloads(b"end") == direct.payloads(b"end") == [b"held"]
    assert status(relay)["losses"] == 0


@pytest.mark.parametrize(
    ("rights", "prefix"),
    [("&app:news +@pubsub", ""), ("&app:news +spublish +ssubscribe +multi +exec", "s")],
    ids=["no-multi", "no-publish"],
)
def test_a_pause_is_seen_by_a_user_with_few_rights(start, upstream, listen, rights, prefix):
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">secret", "+ping", *rights.split())
    relay = linked(start("--upstream", url(upstream.port, "relay:secret@"), "--upstream-timeout", 3, *OPEN))
    subscriber = listen(relay, f"{prefix}subscribe", "app:news")
    call(upstream.port, "CLIENT", "PAUSE", 4000, "WRITE")
    assert call(relay.port, f"{prefix}publish", "app:news", "end") == 1
    assert subscriber.payloads(b"end") == []


def test_a_pause_is_seen_by_relays_that_could_not_connect_again(start, stack, peer, listen):
    cases = [
        ("CONFIG SET maxclients 1", "WRITE"),
        ("CONFIG SET maxclients 1", "ALL"),
        ("ACL SETUSER relay off", "WRITE"),
    ]
    flags, waiting = ("--user", "relay", "on", ">secret", "&*", "+@all"), []
    for obstacle, mode in cases:
        upstream = stack.enter_context(servers.running(peer, *flags))
        relay = linked(start("--upstream", url(upstream.port, "relay:secret@"), "--upstream-timeout", 2, *OPEN))
        subscriber, publisher = (listen(relay, "subscribe", "news"), stack.enter_context(Wire(relay.port)))
        with Wire(upstream.port) as admin:
            eventually(lambda admin=admin: b"aecast-standby-" in admin.call("CLIENT", "LIST"), "the standby")
            assert admin.call(*obstacle.split()) == admin.call("CLIENT", "PAUSE", 4500, mode) == b"OK"
        publisher.send(("PUBLISH", "news", "end"))
        waiting.append((subscriber, publisher))
    assert [(subscriber.payloads(b"end"), publisher.read()) for subscriber, publisher in waiting] == [([], 1)] * 3


@pytest.mark.parametrize("mode", ["WRITE", "ALL"])
def test_a_first_data_command_and_a_count_wait_out_a_pause(start, stack, upstream, listen, mode):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-timeout", 3, "--upstream-passthrough", "yes"))
    listen(relay, "subscribe", "news")
    writer, counter = (stack.enter_context(Wire(relay.port)) for _ in range(2))
    call(upstream.port, "CLIENT", "PAUSE", 4500, mode)
    writer.send(("SET", "key", "value"))
    assert counter.call("PUBSUB", "NUMSUB", "news") == [b"news", 1]
    assert writer.read() == b"OK"


def test_a_master_that_is_demoted_during_its_pause_is_left(start, stack, peer, listen):
    old = stack.enter_context(servers.running(peer, *QUICK_SYNC))
    new = stack.enter_context(servers.running(peer, *QUICK_SYNC, "--replicaof", HOST, str(old.port)))
    relay = linked(start("--upstream", url(old.port), url(new.port)))
    cut, publisher = (listen(relay, "subscribe", "news"), stack.enter_context(Wire(relay.port)))
    call(old.port, "CLIENT", "PAUSE", 600_000, "WRITE")
    publisher.send(("PUBLISH", "news", "held"))
    eventually(lambda: status(relay)["queue_publishes"] == 1, "the publish to go up")
    call(new.port, "REPLICAOF", "NO", "ONE")
    call(old.port, "REPLICAOF", HOST, new.port)
    assert (cut.payloads(), publisher.read()) == ([], None)
    assert status(linked(relay))["address"] == f"{HOST}:{new.port}"


def test_a_pause_costs_no_link_of_a_relay_behind_another(start, upstream, listen):
    inner = linked(start("--upstream", url(upstream.port)))
    outer = linked(start("--upstream", url(inner.port), "--upstream-timeout", 4))
    subscriber = listen(outer, "subscribe", "news")
    call(upstream.port, "CLIENT", "PAUSE", 5500, "WRITE")
    with Wire(outer.port) as counter:
        counter.send(("PUBSUB", "NUMSUB", "news"))
        assert call(outer.port, "PUBLISH", "news", "end") == 1
        assert (subscriber.payloads(b"end"), counter.read()) == ([], [b"news", 1])


def test_a_link_that_the_network_drops_is_not_taken_for_paused(start, stack, upstream, listen):
    network = stack.enter_context(Middlebox(upstream.port))
    relay = linked(start("--upstream", url(network.port), "--upstream-timeout", 2))
    subscriber = listen(relay, "subscribe", "news")
    network.drop_silently()
    assert subscriber.payloads() == []
    assert "no answer" in status(linked(relay))["last_error"]


def test_nor_is_it_when_the_relays_password_has_changed(start, stack, upstream, listen):
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">secret", "&*", "+@all")
    network = stack.enter_context(Middlebox(upstream.port))
    relay = linked(start("--upstream", url(network.port, "relay:secret@"), "--upstream-timeout", 3, *OPEN))
    subscriber = listen(relay, "subscribe", "news")
    call(upstream.port, "ACL", "SETUSER", "relay", "resetpass")
    network.drop_silently()
    assert subscriber.payloads() == []


def test_a_wrong_new_password_behind_a_publish_costs_no_link(start, stack, upstream, listen):
    """Redis sends no error for an AUTH while it has other output for the connection."""
    call(upstream.port, "ACL", "SETUSER", "relay", "on", ">secret", "&*", "+@all")
    relay = linked(start("--upstream", url(upstream.port, "relay:secret@"), *OPEN))
    subscriber, publisher = (listen(relay, "subscribe", "news"), stack.enter_context(Wire(relay.port)))
    call(upstream.port, "CLIENT", "PAUSE", 600_000, "WRITE")
    publisher.send(("PUBLISH", "news", "held"))
    eventually(lambda: status(relay)["queue_publishes"] == 1, "the publish to go up")
    assert call(relay.port, "CONFIG", "SET", "upstream", url(upstream.port, "relay:wrong@")) == b"OK"
    call(upstream.port, "CLIENT", "UNPAUSE")
    assert (publisher.read(), publisher.call("PUBLISH", "news", "end")) == (1, 1)
    assert subscriber.payloads(b"end") == [b"held"]
    assert "refuses the new login" in status(relay)["last_error"]


def test_one_url_is_followed_to_the_new_master(start, stack, peer, listen):
    old = stack.enter_context(servers.running(peer, *QUICK_SYNC))
    new = stack.enter_context(servers.running(peer, *QUICK_SYNC, "--replicaof", HOST, str(old.port)))
    eventually(lambda: is_in_sync(new), "the replica")
    name = stack.enter_context(Middlebox(old.port))
    relay = linked(start("--upstream", url(name.port), "--upstream-passthrough", "yes"))
    cut, writer = (listen(relay, "subscribe", "news"), stack.enter_context(Wire(relay.port)))
    assert writer.call("SET", "key", "old") == b"OK"

    call(new.port, "REPLICAOF", "NO", "ONE")
    call(old.port, "REPLICAOF", HOST, new.port)
    # While the URL leads only to a replica, the relay stays there.
    time.sleep(1.5)
    assert (status(relay)["state"], status(relay)["losses"]) == ("up", 0)
    name.target = new.port
    assert (cut.payloads(), writer.read()) == ([], None)
    direct = listen(new, "subscribe", "news")
    call(linked(relay).port, "PUBLISH", "news", "end")
    assert direct.payloads(b"end") == []
    assert call(relay.port, "SET", "key", "new") == b"OK"


def test_data_connections_follow_a_link_that_was_lost_in_the_failover(start, stack, peer):
    old, new = (stack.enter_context(servers.running(peer)) for _ in range(2))
    name = stack.enter_context(Middlebox(old.port))
    relay = linked(start("--upstream", url(name.port), "--upstream-passthrough", "yes"))
    writer = stack.enter_context(Wire(relay.port))
    assert writer.call("SET", "key", "old") == b"OK"
    with Wire(old.port) as admin:
        links = re.findall(rb"id=(\d+) .* name=aecast-relay-", admin.call("CLIENT", "LIST"))
        name.target = new.port
        admin.send(*[("CLIENT", "KILL", "ID", link) for link in links], ("REPLICAOF", HOST, new.port))
        assert writer.read() is None


@pytest.mark.parametrize("rights", ["+@all", "+@pubsub"])
def test_relays_settle_on_the_first_hub_that_is_up(start, stack, listen, rights):
    flags = ("--user", "relay", "on", ">secret", "&*", rights)
    with ExitStack() as first_life:
        first, second = (first_life.enter_context(servers.running("aecast", *flags)), start(*flags))
        upstreams = ("--upstream", url(first.port, "relay:secret@"), url(second.port), *OPEN)
        early = linked(start(*upstreams))

    def is_at(hub):
        now = status(early)
        return (now["state"], now["address"]) == ("up", f"{HOST}:{hub.port}")

    eventually(lambda: is_at(second), "the second hub")
    stack.enter_context(servers.running("aecast", *flags, port=first.port))
    late = linked(start(*upstreams))
    eventually(lambda: is_at(first), "the first hub")
    subscriber = listen(early, "subscribe", "news")
    time.sleep(3.5)
    call(late.port, "PUBLISH", "news", "end")
    assert subscriber.payloads(b"end") == []
    assert [(status(it)["losses"], status(it)["other_masters"]) for it in (early, late)] == [(2, 0), (0, 0)]


def test_a_second_master_is_reported_and_moves_nobody(start, stack, peer):
    port = servers.free_port()
    second = stack.enter_context(servers.running(peer))
    alias = stack.enter_context(Middlebox(second.port))
    relay = linked(start("--upstream", url(port), url(second.port), url(alias.port)))
    with Middlebox(stack.enter_context(servers.running(peer)).port, port=port):
        eventually(lambda: status(relay)["other_masters"] == 1, "the report")
        time.sleep(1.5)
        now = status(relay)
        assert (now["address"], now["losses"], now["other_masters"]) == (f"{HOST}:{second.port}", 0, 1)
    eventually(lambda: status(relay)["other_masters"] == 0, "the end of the report")
