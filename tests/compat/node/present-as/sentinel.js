// The Sentinel clients of ioredis and node-redis. The server runs with `present-as sentinel`.
const { test } = require("node:test");
const Redis = require("ioredis");
const { createSentinel } = require("redis");
const { url, eventually } = require("../support");

const name = "mymaster";
const sentinels = [{ host: new URL(url).hostname, port: Number(new URL(url).port) }];

for (const protocol of [2, 3]) {
  test(`ioredis, RESP${protocol}`, async (t) => {
    const options = { name, sentinels, protocol, failoverDetector: true };
    const [publisher, subscriber] = [new Redis(options), new Redis(options)];
    t.after(() => [publisher, subscriber].forEach((client) => client.disconnect()));
    const heard = [];
    subscriber.on("message", (_, message) => heard.push(message));
    await subscriber.subscribe(`ioredis${protocol}`);
    await publisher.publish(`ioredis${protocol}`, "hello");
    await eventually(() => heard, ["hello"]);
  });

  test(`node-redis, RESP${protocol}`, async (t) => {
    const client = await createSentinel({ name, sentinelRootNodes: sentinels, RESP: protocol }).connect();
    t.after(() => client.destroy());
    const heard = [];
    await client.subscribe(`node${protocol}`, (message) => heard.push(message));
    await client.publish(`node${protocol}`, "hello");
    await eventually(() => heard, ["hello"]);
  });
}
