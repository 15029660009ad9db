// node-redis, the `redis` package.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { createClient } = require("redis");
const { url, eventually, numbered } = require("./support");

async function connect(t, RESP) {
  const client = await createClient({ url, RESP }).connect();
  t.after(() => client.close());
  return client;
}

for (const RESP of [2, 3]) {
  // The tests share a server, so each has channels of its own.
  const named = (name) => `resp${RESP}.${name}`;

  test(`RESP${RESP}: channels, patterns and shard channels`, async (t) => {
    const [publisher, subscriber] = [await connect(t, RESP), await connect(t, RESP)];
    const [channel, bytes, heard] = [named("news.it"), Buffer.from([0, 255, 13, 10]), []];
    const listener = (kind) => (message, name) => heard.push([kind, String(name), message]);
    await subscriber.subscribe(channel, listener("channel"), true);
    await subscriber.pSubscribe(named("news.*"), listener("pattern"), true);
    await subscriber.sSubscribe(channel, listener("shard"), true);
    assert.equal(await publisher.publish(channel, bytes), 2);
    assert.equal(await publisher.sPublish(channel, bytes), 1);
    await eventually(() => heard, ["channel", "pattern", "shard"].map((kind) => [kind, channel, bytes]));
    assert.equal((await publisher.pubSubNumSub(channel))[channel], 1);
    await subscriber.unsubscribe();
    await subscriber.pUnsubscribe();
    assert.equal(await publisher.publish(channel, "nobody"), 0);
  });

  for (const batching of ["execAsPipeline", "exec"]) {
    test(`RESP${RESP}: ${batching} keeps its order`, async (t) => {
      const [publisher, subscriber] = [await connect(t, RESP), await connect(t, RESP)];
      const [channel, messages, heard] = [named(batching), numbered(1000), []];
      await subscriber.subscribe(channel, (message) => heard.push(message));
      const batch = publisher.multi();
      messages.forEach((text) => batch.publish(channel, text));
      assert.deepEqual(await batch[batching](), messages.map(() => 1));
      await eventually(() => heard, messages);
    });
  }

  test(`RESP${RESP}: a killed subscriber subscribes again`, async (t) => {
    const [publisher, subscriber] = [await connect(t, RESP), await connect(t, RESP)];
    const [channel, heard, errors] = [named("again"), [], []];
    subscriber.on("error", (error) => errors.push(error));
    const { id } = await subscriber.clientInfo();
    await subscriber.subscribe(channel, (message) => heard.push(message));
    assert.equal(await publisher.clientKill({ filter: "ID", id }), 1);
    await eventually(() => publisher.publish(channel, "back"), 1);
    await eventually(() => heard, ["back"]);
    assert.equal(errors.length, 1);
  });
}

test("RESP3: one connection both subscribes and publishes", async (t) => {
  const [client, heard] = [await connect(t, 3), []];
  await client.subscribe("self", (message) => heard.push(message));
  assert.deepEqual(await Promise.all([client.publish("self", "echo"), client.ping()]), [1, "PONG"]);
  await eventually(() => heard, ["echo"]);
});
