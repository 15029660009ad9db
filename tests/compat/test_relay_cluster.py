"""The relay in front of a real Cluster: three masters, each with a replica."""

import signal
from contextlib import ExitStack

import pytest
import servers
from support import HOST, SERVER, connect, eventually, redis_tool, run
from upstreams import OPEN, SLOTS, Cluster, Publisher, Wire, call, joined, linked, status, url

MANUAL = servers.ROOT / "docs/scaling.md"
pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")


@pytest.fixture
def cluster(stack, peer):
    return Cluster(stack, peer)


def test_routing_and_order(start, cluster, listen):
    documented = next(line for line in MANUAL.read_text().splitlines() if line.startswith("ACL SETUSER"))
    assert all(call(node.port, *documented.split()) == b"OK" for node in cluster.nodes)
    login = "relay:password@"
    seeds = [(url(servers.free_port()), url(cluster.masters[2].port, login)), (url(cluster.replicas[1].port, login),)]
    relays = [joined(start("--upstream", *urls, *OPEN)) for urls in seeds]
    assert [status(relay)["address"] for relay in relays] == [f"{HOST}:{cluster.masters[0].port}"] * 2
    with connect(relays[0].port) as client:
        assert (client.info()["redis_mode"], client.info()["cluster_enabled"]) == ("standalone", 0)

    names = [f"name-{n}" for n in range(50)] + ["{a}x", "y{a}", "{}a", "{a", "a{{b}}", "é", ""]
    with listen(relays[0], "ssubscribe", *names) as listener, Wire(relays[0].port) as publisher:
        publisher.send(*[("SPUBLISH", name, n) for n, name in enumerate([*names, "unheard"])], ("ECHO", "last"))
        assert [publisher.read() for _ in range(len(names) + 2)] == [1] * len(names) + [0, b"last"]
        assert sorted(int(listener.read()[-1]) for _ in names) == list(range(len(names)))
        transaction = [("SPUBLISH", name, "x") for name in names] + [("PUBLISH", "plain", "x")] * 2
        publisher.send(("MULTI",), *transaction, ("EXEC",))
        assert [publisher.read() for _ in range(len(transaction) + 2)][-1] == [1] * len(names) + [0, 0]
        assert not any(b"MOVED" in call(master.port, "INFO", "errorstats") for master in cluster.masters)

    def held():
        lists = [call(master.port, "PUBSUB", "SHARDCHANNELS") for master in cluster.masters]
        return [name for names in lists for name in names if not name.startswith(b"__aecast__:")]

    eventually(lambda: not held(), "no subscription")
    # The manual's user may not read the upstream's limits, and is refused nothing else.
    refusals = [entry for node in cluster.nodes for entry in call(node.port, "ACL", "LOG")]
    assert {entry[entry.index(b"object") + 1] for entry in refusals} == {b"config|get"}

    shard = cluster.channel_at(1)
    for verb, channel, direct in (("", "news", cluster.masters[0]), ("s", shard, cluster.masters[1])):
        nodes = [*relays, direct]
        listeners = [listen(node, f"{verb}subscribe", channel) for node in nodes]
        with ExitStack() as load:
            publishers = [load.enter_context(Publisher(n.port, f"{verb}publish", channel, n.port)) for n in nodes]
            for publisher in publishers:
                publisher.goes_on()
        call(direct.port, f"{verb}publish", channel, "end")
        first, *others = [listener.payloads(b"end") for listener in listeners]
        assert others == [first, first]
        assert all(publisher.own(first) == publisher.accepted and not publisher.errors for publisher in publishers)


def test_a_migration_under_load_costs_only_that_slot_its_subscribers(start, cluster, listen):
    source, target = cluster.masters[:2]
    relay, lenient, publishing = (
        linked(start("--upstream", url(source.port), "--upstream-loss", loss))
        for loss in ("disconnect", "keep", "keep")
    )
    moving, staying = cluster.channel_at(0, "moving"), cluster.channel_at(0, "staying")
    cut, kept = listen(relay, "ssubscribe", moving), listen(lenient, "ssubscribe", moving)
    neighbour, plain = listen(relay, "ssubscribe", staying), listen(relay, "subscribe", moving)
    with (
        Publisher(publishing.port, "SPUBLISH", moving, "m") as mover,
        Publisher(relay.port, "SPUBLISH", staying, "s") as stayer,
    ):
        with cluster.migrating(moving, source, target):
            mover.goes_on()
            # The relay relies on this: a shard channel is served by the source until the very end.
            assert isinstance(call(source.port, "SPUBLISH", f"{{{moving}}}", "x"), int)
        before = cut.payloads()
        later = listen(relay, "ssubscribe", moving)
        eventually(lambda: call(target.port, "PUBSUB", "SHARDNUMSUB", moving)[1] == 2, "both relays at the target")
        mover.goes_on()
    assert (mover.errors, stayer.errors) == ([], [])
    assert before == mover.accepted[: len(before)]
    for verb, channel, receivers in (("SPUBLISH", moving, 2), ("SPUBLISH", staying, 1), ("PUBLISH", moving, 1)):
        assert call(relay.port, verb, channel, "end") == receivers
    for listener in (later, kept):
        assert mover.own(listener.payloads(b"end"))[-100:] == mover.accepted[-100:]
    assert (neighbour.payloads(b"end"), plain.payloads(b"end")) == (stayer.accepted, [])


@pytest.mark.parametrize("fault", ["killed", "frozen", "replaced"])
def test_a_failover_under_load_costs_only_that_shard_its_subscribers(start, cluster, listen, fault):
    master, heir = cluster.masters[1], cluster.replicas[1]
    if fault != "replaced":
        cluster.set_node_timeout(2)
    relay = linked(start("--upstream", url(master.port)))
    failing, other = cluster.channel_at(1), cluster.channel_at(2)
    cut = listen(relay, "ssubscribe", failing)
    bystanders = listen(relay, "ssubscribe", other), listen(relay, "subscribe", "news")
    with (
        Publisher(relay.port, "SPUBLISH", failing, "f") as publisher,
        Publisher(relay.port, "PUBLISH", "news", "n") as steady,
    ):
        publisher.goes_on()
        if fault == "replaced":
            assert call(heir.port, "CLUSTER", "FAILOVER") == b"OK"
        else:
            master.process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        before = cut.payloads()
        # An election may take longer than a request waits.
        eventually(lambda: isinstance(call(relay.port, "SSUBSCRIBE", failing), list), "the new master")
        later = listen(relay, "ssubscribe", failing)
        assert call(heir.port, "PUBSUB", "SHARDNUMSUB", failing)[1] == 1
        publisher.goes_on()
    if fault == "frozen":
        master.process.kill()
    assert before == [f"f:{n}".encode() for n in range(len(before))], "no gap is silent"
    for verb, channel in (("SPUBLISH", failing), ("SPUBLISH", other), ("PUBLISH", "news")):
        eventually(lambda words=(verb, channel): call(relay.port, *words, "end") == 1, "the cluster to be whole")
    assert publisher.own(later.payloads(b"end"))[-100:] == publisher.accepted[-100:]
    assert [listener.payloads(b"end") for listener in bystanders] == [[], steady.accepted]
    assert not steady.errors


def test_plain_channels_move_on_when_their_node_dies(start, cluster, listen):
    relay = linked(start("--upstream", url(cluster.masters[0].port)))
    cut, shard = listen(relay, "subscribe", "news"), cluster.channel_at(2)
    bystander = listen(relay, "ssubscribe", shard)
    cluster.masters[0].process.kill()
    assert cut.payloads() == []
    later = listen(relay, "subscribe", "news")
    call(cluster.masters[2].port, "PUBLISH", "news", "end")
    eventually(lambda: call(relay.port, "SPUBLISH", shard, "end") == 1, "the cluster to be whole")
    assert (later.payloads(b"end"), bystander.payloads(b"end")) == ([], [])


@pytest.mark.parametrize(
    ("peer", "removal", "rights"),
    [("redis", "del-node", "+@all"), ("valkey", "del-node", "+@all"), ("redis", "forget", "+@all")]
    + [("redis", "forget", "-cluster|nodes")],
)
def test_plain_channels_leave_a_node_that_is_removed(start, stack, peer, listen, removal, rights):
    cluster = Cluster(stack, peer, bounds=(0, 1, SLOTS // 2, SLOTS))
    cluster.set_node_timeout(5)
    leaving, staying = cluster.masters[:2]
    others = [node for node in cluster.nodes if node is not leaving]
    assert all(call(node.port, "ACL", "SETUSER", "relay", "on", ">pw", "&*", "+@all", rights) for node in cluster.nodes)
    relay = linked(start("--upstream", url(leaving.port, "relay:pw@"), *OPEN))
    cut = listen(relay, "subscribe", "news")
    node_id, heir_id = cluster.id_of(leaving).decode(), cluster.id_of(staying).decode()

    def manage(verb, *arguments):
        run(redis_tool("redis-cli", staying.port, "--cluster", verb, f"{HOST}:{staying.port}", *arguments))

    # Redis's emptied master turns into a replica. Valkey's is kept from that, so that both ways are tried.
    if peer == "valkey":
        assert all(call(node.port, "CONFIG", "SET", "cluster-allow-replica-migration", "no") for node in cluster.nodes)
        eventually(lambda: all(call(node.port, "WAIT", 1, 100) for node in (leaving, staying)), "the replicas")
    manage("reshard", "--cluster-from", node_id, "--cluster-to", heir_id, "--cluster-slots", "1", "--cluster-yes")
    for node in others:
        eventually(lambda node=node: cluster.owner_of(0, node) == staying.port, "every node to hear of it")
    if peer == "redis":
        view = (cluster.replicas[0].port, "CLUSTER", "NODES")
        eventually(lambda: f"slave {node_id}".encode() not in call(*view), "its replica to move on")
    if rights == "+@all":
        call(staying.port, "PUBLISH", "news", "end")
        assert cut.payloads(b"end") == [], "a node without slots still hears the others"
    if removal == "del-node":
        manage("del-node", node_id)
    else:
        assert all(call(node.port, "CLUSTER", "FORGET", node_id) for node in others)
    assert cut.payloads() == []
    later = listen(relay, "subscribe", "news")
    call(cluster.masters[2].port, "PUBLISH", "news", "end")
    assert later.payloads(b"end") == []
