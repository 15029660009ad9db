"""Clients that are set up for a Cluster or for Sentinels, on a server that stands alone and on a relay."""

import asyncio
import os
import re
from contextlib import ExitStack
from pathlib import Path

import certificates
import glide
import pytest
import redis
import redis.sentinel
import servers
from support import CLIENTS, DEADLINE_SECONDS, HOST, SERVER, assert_delivers, connect, eventually, receive, run
from upstreams import SLOTS, Wire, call, linked, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has present-as")


@pytest.fixture(params=["alone", "relay"])
def start_as(request, start):
    with ExitStack() as stack:

        def start_as(kind, *flags):
            if request.param == "alone":
                return start("--present-as", kind, *flags)
            upstream = stack.enter_context(servers.running("redis"))
            return linked(start("--present-as", kind, "--upstream", url(upstream.port), *flags))

        yield start_as


def test_redis_py_cluster(start_as, protocol):
    with redis.RedisCluster(HOST, start_as("cluster").port, protocol=protocol) as client:
        assert_delivers(client, client)
        with client.pubsub() as pubsub:
            # Between them, these lie in several slots.
            for channel in (b"a", b"b", b"{a}c"):
                pubsub.ssubscribe(channel)
                assert eventually(lambda: pubsub.get_sharded_message(timeout=0.1), "a reply")["type"] == "ssubscribe"
                client.spublish(channel, "hello")
                message = eventually(lambda: pubsub.get_sharded_message(timeout=0.1), "a message")
                assert (message["channel"], message["data"]) == (channel, b"hello")


def test_redis_py_sentinel(start_as, protocol):
    server = start_as("sentinel", "--present-as-master", "broker")
    sentinel = redis.sentinel.Sentinel([(HOST, server.port)], sentinel_kwargs={"protocol": protocol}, protocol=protocol)
    assert sentinel.discover_master("broker") == (HOST, server.port)
    with pytest.raises(redis.sentinel.MasterNotFoundError):
        sentinel.discover_master("mymaster")
    with sentinel.master_for("broker") as master, sentinel.slave_for("broker") as reader:
        assert_delivers(master, reader)


def test_valkey_glide_cluster(start_as):
    addresses = [glide.NodeAddress(HOST, start_as("cluster").port)]
    configuration = glide.GlideClusterClientConfiguration
    modes = configuration.PubSubChannelModes
    wanted = {modes.Exact: {"news"}, modes.Pattern: {"n*"}, modes.Sharded: {"news"}}
    patience = {"request_timeout": DEADLINE_SECONDS * 1000}

    async def main():
        subscriptions = configuration.PubSubSubscriptions(wanted, callback=None, context=None)
        listening = configuration(addresses, pubsub_subscriptions=subscriptions, **patience)
        subscriber = await glide.GlideClusterClient.create(listening)
        publisher = await glide.GlideClusterClient.create(configuration(addresses, **patience))
        # It subscribes in the background.
        while not (
            (await publisher.pubsub_numsub(["news"]))[b"news"]
            and (await publisher.pubsub_shardnumsub(["news"]))[b"news"]
            and await publisher.pubsub_numpat()
        ):
            await asyncio.sleep(0.01)
        await publisher.publish("plain", "news")
        await publisher.publish("sharded", "news", sharded=True)
        heard = [(await subscriber.get_pubsub_message()).message for _ in range(3)]
        await subscriber.close()
        await publisher.close()
        return heard

    assert sorted(asyncio.run(asyncio.wait_for(main(), DEADLINE_SECONDS))) == [b"plain", b"plain", b"sharded"]


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
def test_node_clients(start_as, kind):
    environment = {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": url(start_as(kind).port)}
    suite = Path(__file__).parent / f"node/present-as/{kind}.js"
    output = run(["node", "--test-reporter=tap", "--test-force-exit", suite], env=os.environ | environment)
    assert "\n# pass 4\n# fail 0\n" in output


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
def test_a_client_with_tls_and_a_password_is_sent_to_the_tls_port(start, certificate_folder, kind):
    port = servers.free_port()
    files = certificates.flags(certificate_folder, "tls", certificates.identity("server") | {"auth_clients": "no"})
    start("--present-as", kind, "--requirepass", "secret", "--tls-port", port, *files)
    options = {"ssl": True, "ssl_ca_certs": f"{certificate_folder}/root.crt", "password": "secret"}
    if kind == "cluster":
        client = redis.RedisCluster(HOST, port, **options)
    else:
        client = redis.sentinel.Sentinel([(HOST, port)], sentinel_kwargs=options, **options).master_for("mymaster")
    with client:
        assert_delivers(client, client)


def test_a_relay_takes_it_for_a_cluster(start):
    upstream = start("--present-as", "cluster")
    relay = linked(start("--upstream", url(upstream.port)))
    with connect(upstream.port) as publisher, connect(relay.port) as listener, listener.pubsub() as pubsub:
        pubsub.ssubscribe("news")
        assert receive(pubsub)[0] == "ssubscribe"
        publisher.spublish("news", "hello")
        assert receive(pubsub) == ("smessage", b"news", b"hello")


def test_the_cluster_is_described_as_redis_describes_one(start):
    announced = ("--cluster-announce-ip", "192.0.2.1", "--cluster-announce-port", "7000")
    announced += ("--cluster-announce-hostname", "broker.example.com")
    in_cluster = ("--cluster-enabled", "yes", "--cluster-port", str(servers.free_port()))

    def descriptions(port):
        node_id = call(port, "CLUSTER", "MYID").decode()
        questions = ["SLOTS", "SHARDS", "NODES", "LINKS", "KEYSLOT a{b}c", f"REPLICAS {node_id}", "REPLICAS x"]
        questions += ["COUNTKEYSINSLOT 1", "COUNTKEYSINSLOT 16384", "GETKEYSINSLOT 1 1", "GETKEYSINSLOT 1 -1"]
        answers = []
        with Wire(port) as wire:
            for endpoint in ("ip", "hostname", "unknown-endpoint"):
                wire.call("CONFIG", "SET", "cluster-preferred-endpoint-type", endpoint)
                answers += [repr(wire.call("CLUSTER", *question.split())) for question in questions]
        # The node's id and the port of the Cluster's bus are each server's own.
        return [re.sub(rf"{node_id}|@\d+", "", answer) for answer in answers]

    with servers.running("redis", *in_cluster, *announced) as real:
        call(real.port, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1)
        assert descriptions(start("--present-as", "cluster", *announced).port) == descriptions(real.port)
