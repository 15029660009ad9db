// ioredis, which checks INFO before it calls a connection ready.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const Redis = require("ioredis");
const { url, eventually, numbered } = require("./support");

for (const protocol of [2, 3]) {
  // The tests share a server, so each has channels of its own.
  const named = (name) => `resp${protocol}.${name}`;

  const connect = (t, options) => {
    const client = new Redis(url, { protocol, ...options });
    t.after(() => client.quit());
    return client;
  };

  const collect = (client, event) => {
    const heard = [];
    client.on(event, (...parts) => heard.push(parts));
    return heard;
  };

  test(`RESP${protocol}: channels, patterns and shard channels`, async (t) => {
    const [publisher, subscriber] = [connect(t), connect(t, { connectionName: "listener", db: 1 })];
    const [channel, pattern, bytes] = [named("news.it"), named("news.*"), Buffer.from([0, 255, 13, 10])];
    const heard = ["messageBuffer", "pmessageBuffer", "smessage"].map((event) => collect(subscriber, event));
    assert.equal(await subscriber.subscribe(channel), 1);
    assert.equal(await subscriber.psubscribe(pattern), 2);
    assert.equal(await subscriber.ssubscribe(channel), 1);
    assert.equal(await publisher.publish(channel, bytes), 2);
    assert.equal(await publisher.spublish(channel, "sharded"), 1);
    const name = Buffer.from(channel);
    await eventually(() => heard, [[[name, bytes]], [[pattern, name, bytes]], [[channel, "sharded"]]]);
    assert.match(await publisher.client("LIST"), /name=listener .* db=1 sub=1 psub=1 ssub=1 /);
    assert.equal(await subscriber.unsubscribe(), 1);
    assert.equal(await publisher.publish(channel, "pattern only"), 1);
  });

  for (const batching of ["pipeline", "multi"]) {
    test(`RESP${protocol}: ${batching} keeps its order`, async (t) => {
      const [publisher, subscriber] = [connect(t), connect(t)];
      const [channel, messages, heard] = [named(batching), numbered(1000), collect(subscriber, "message")];
      await subscriber.subscribe(channel);
      const replies = await publisher[batching](messages.map((text) => ["publish", channel, text])).exec();
      assert.deepEqual(replies, messages.map(() => [null, 1]));
      await eventually(() => heard, messages.map((text) => [channel, text]));
    });
  }

  test(`RESP${protocol}: a killed subscriber subscribes again`, async (t) => {
    const [publisher, subscriber] = [connect(t), connect(t)];
    const [channel, heard] = [named("again"), collect(subscriber, "message")];
    const id = await subscriber.client("ID");
    await subscriber.subscribe(channel);
    assert.equal(await publisher.client("KILL", "ID", id), 1);
    await eventually(() => publisher.publish(channel, "back"), 1);
    await eventually(() => heard, [[channel, "back"]]);
  });
}
