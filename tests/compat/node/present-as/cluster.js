// The cluster clients of ioredis and node-redis. The server runs with `present-as cluster`.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Cluster } = require("ioredis");
const { createCluster } = require("redis");
const { url, eventually } = require("../support");

for (const protocol of [2, 3]) {
  test(`ioredis, RESP${protocol}`, async (t) => {
    const options = { shardedSubscribers: true, redisOptions: { protocol } };
    const [publisher, subscriber] = [new Cluster([url], options), new Cluster([url], options)];
    t.after(() => [publisher, subscriber].forEach((client) => client.disconnect()));
    const heard = [];
    subscriber.on("message", (_channel, message) => heard.push(`message ${message}`));
    subscriber.on("pmessage", (_pattern, _channel, message) => heard.push(`pmessage ${message}`));
    subscriber.on("smessage", (_channel, message) => heard.push(`smessage ${message}`));
    await new Promise((resolve) => subscriber.once("ready", resolve));
    const channel = `ioredis${protocol}.news`;
    await subscriber.subscribe(channel);
    await subscriber.psubscribe(`ioredis${protocol}.*`);
    await subscriber.ssubscribe(channel);
    await publisher.publish(channel, "plain");
    await publisher.spublish(channel, "sharded");
    await eventually(() => heard.toSorted(), ["message plain", "pmessage plain", "smessage sharded"]);
  });

  test(`node-redis, RESP${protocol}`, async (t) => {
    const client = await createCluster({ rootNodes: [{ url }], RESP: protocol }).connect();
    t.after(() => client.destroy());
    const heard = [];
    const listener = (event) => (message) => heard.push(`${event} ${message}`);
    const channel = `node${protocol}.news`;
    await client.subscribe(channel, listener("message"));
    await client.pSubscribe(`node${protocol}.*`, listener("pmessage"));
    await client.sSubscribe(channel, listener("smessage"));
    await client.publish(channel, "plain");
    await client.sPublish(channel, "sharded");
    await eventually(() => heard.toSorted(), ["message plain", "pmessage plain", "smessage sharded"]);
  });
}
