"""Publishing and subscribing with redis-py, synchronous and asyncio, in both protocols."""

import asyncio
import queue

import pytest
import redis
import redis.asyncio
from support import (
    DEADLINE_SECONDS,
    HOST,
    assert_delivers,
    connect,
    eventually,
    receive,
    subscribed,
)


def test_the_default_options_work(server):
    with redis.Redis(host=HOST, port=server.port) as client:
        assert_delivers(client, client)


@pytest.mark.parametrize("payload", [b"", bytes(range(256)), b"\r\n" * 500_000], ids=["empty", "binary", "large"])
def test_payloads_arrive_unchanged(client, payload):
    channel = b"caf\xe9\0\r\n"
    with subscribed(client, channel) as first, subscribed(client, channel) as second:
        assert client.publish(channel, payload) == 2
        assert receive(first) == receive(second) == ("message", channel, payload)


def test_a_channel_is_served_before_a_pattern(client):
    with subscribed(client, "news.it") as pubsub:
        pubsub.psubscribe("news.*")
        assert receive(pubsub) == ("psubscribe", b"news.*", 2)
        assert (client.pubsub_channels(), client.pubsub_numpat()) == ([b"news.it"], 1)
        assert client.publish("news.it", "ciao") == 2
        assert [receive(pubsub), receive(pubsub)] == [(kind, b"news.it", b"ciao") for kind in ("message", "pmessage")]
        pubsub.unsubscribe()
        pubsub.punsubscribe()
        assert [receive(pubsub), receive(pubsub)] == [("unsubscribe", b"news.it", 1), ("punsubscribe", b"news.*", 0)]
        assert client.publish("news.it", "ciao") == 0


def test_shard_channels_are_a_namespace_of_their_own(client):
    with client.pubsub() as pubsub:
        pubsub.ssubscribe("orders")
        assert receive(pubsub) == ("ssubscribe", b"orders", 1)
        assert client.pubsub_shardchannels() == [b"orders"]
        assert client.pubsub_shardnumsub("orders") == [(b"orders", 1)]
        assert (client.publish("orders", "plain"), client.spublish("orders", "sharded")) == (0, 1)
        assert receive(pubsub) == ("smessage", b"orders", b"sharded")
        pubsub.sunsubscribe()
        assert receive(pubsub) == ("sunsubscribe", b"orders", 0)


@pytest.mark.parametrize("transaction", [False, True], ids=["plain", "multi"])
def test_a_pipeline_keeps_its_order(client, transaction):
    count = 1000
    with subscribed(client, "news") as pubsub, client.pipeline(transaction=transaction) as pipeline:
        for n in range(count):
            pipeline.publish("news", n)
        assert pipeline.execute() == [1] * count
        assert [int(receive(pubsub)[2]) for _ in range(count)] == list(range(count))


def test_a_spoiled_transaction_publishes_nothing(client):
    with subscribed(client, "news") as pubsub, client.pipeline() as pipeline:
        pipeline.publish("news", "lost").execute_command("PUBLISH", "news")
        with pytest.raises(redis.ResponseError, match="wrong number of arguments"):
            pipeline.execute()
        client.publish("news", "kept")
        assert receive(pubsub) == ("message", b"news", b"kept")


def test_health_checks_stay_out_of_the_messages(server, admin, protocol):
    def pings():
        return admin.info("commandstats").get("cmdstat_ping", {"calls": 0})["calls"]

    client = connect(server.port, protocol=protocol, health_check_interval=0.05)
    with client, subscribed(client, "news") as pubsub:
        before = pings()

        def checked_twice():
            assert pubsub.get_message(timeout=0.05) is None
            return pings() >= before + 2

        eventually(checked_twice, "two health checks")
        assert admin.publish("news", "hello") == 1
        assert receive(pubsub) == ("message", b"news", b"hello")


def test_a_worker_thread_calls_its_handler(client):
    heard = queue.Queue()
    pubsub = client.pubsub()
    pubsub.psubscribe(**{"job.*": heard.put})
    worker = pubsub.run_in_thread(sleep_time=0.05, daemon=True)
    eventually(lambda: client.publish("job.7", "start"), "the subscription")
    message = heard.get(timeout=DEADLINE_SECONDS)
    worker.stop()
    worker.join()
    assert (message["pattern"], message["channel"], message["data"]) == (b"job.*", b"job.7", b"start")
    eventually(lambda: client.pubsub_numpat() == 0, "the pattern to go")


def test_a_killed_subscriber_subscribes_again(server, admin, protocol):
    once = redis.retry.Retry(redis.backoff.NoBackoff(), 1)
    with redis.Redis(HOST, server.port, protocol=protocol, retry=once) as client, subscribed(client, "news") as pubsub:
        assert admin.client_kill_filter(_type="pubsub") == 1
        assert receive(pubsub) == ("subscribe", b"news", 1)
        assert admin.publish("news", "again") == 1
        assert receive(pubsub) == ("message", b"news", b"again")


def test_asyncio_subscribers_hear_concurrent_publishers_in_order(server, protocol):
    rooms, count = [f"room.{n}" for n in range(4)], 200

    async def publish(client, room, transaction):
        async with client.pipeline(transaction=transaction) as pipeline:
            for n in range(count):
                pipeline.publish(room, n)
            assert await pipeline.execute() == [2] * count

    async def listen(pubsub):
        heard = {room: [] for room in rooms}
        async for message in pubsub.listen():
            heard[message["channel"]].append(int(message["data"]))
            if sum(map(len, heard.values())) == len(rooms) * count:
                return heard

    async def main():
        client = redis.asyncio.Redis(host=HOST, port=server.port, protocol=protocol, decode_responses=True)
        async with client, client.pubsub() as by_name, client.pubsub() as by_pattern:
            await by_name.subscribe(*rooms)
            await by_pattern.psubscribe("room.*")
            for pubsub in [by_name] * len(rooms) + [by_pattern]:
                assert (await pubsub.get_message(timeout=DEADLINE_SECONDS))["type"].endswith("subscribe")
            publishers = [publish(client, room, transaction=n % 2 == 0) for n, room in enumerate(rooms)]
            return (await asyncio.gather(listen(by_name), listen(by_pattern), *publishers))[:2]

    assert asyncio.run(main()) == [{room: list(range(count)) for room in rooms}] * 2
