// History and queue groups, through node-redis's ordinary callbacks.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { createClient } = require("redis");
const { url, eventually, numbered } = require("../support");

async function connect(t, RESP) {
  const client = await createClient({ url, RESP }).connect();
  t.after(() => client.isOpen && client.close());
  return client;
}

for (const RESP of [2, 3]) {
  test(`RESP${RESP}: the last message, and then the live ones`, async (t) => {
    const [publisher, subscriber] = [await connect(t, RESP), await connect(t, RESP)];
    const channels = numbered(300).map((number) => `kept.price.${RESP}.${number}`);
    await Promise.all(channels.flatMap((channel) => ["old", "last"].map((text) => publisher.publish(channel, text))));
    const names = channels.map((channel) => `__last__:${channel}`);
    const heard = [];
    await subscriber.subscribe(names, (message, name) => heard.push([name, message]));
    const expected = names.map((name) => [name, "last"]);
    await eventually(() => heard, expected);
    assert.equal(await publisher.publish(channels[0], "live"), 1);
    await eventually(() => heard, [...expected, [names[0], "live"]]);
    await assert.rejects(subscriber.subscribe("__last__:other", assert.fail), /no history rule/);
  });

  test(`RESP${RESP}: a reader goes on from its last ID`, async (t) => {
    const publisher = await connect(t, RESP);
    const [channel, messages, heard] = [`kept.orders.${RESP}`, numbered(3000), []];
    let last = "0";
    for (let first = 0; first < messages.length; first += 1000) {
      const publish = (start) => messages.slice(start, start + 500).map((text) => publisher.publish(channel, text));
      await Promise.all(publish(first));
      const subscriber = await connect(t, RESP);
      await subscriber.subscribe(`__since__:${last}:${channel}`, (message) => {
        const [id, payload] = message.split(" ");
        last = id;
        heard.push(payload);
      });
      await Promise.all(publish(first + 500));
      await eventually(() => heard, messages.slice(0, first + 1000));
      subscriber.destroy();
    }
  });

  test(`RESP${RESP}: workers take turns`, async (t) => {
    const publisher = await connect(t, RESP);
    const [channel, shares] = [`jobs:${RESP}`, [[], [], []]];
    for (const share of shares) {
      const worker = await connect(t, RESP);
      await worker.subscribe(`__group__:workers:${channel}`, (job) => share.push(job));
    }
    const jobs = numbered(30);
    const counts = await Promise.all(jobs.map((job) => publisher.publish(channel, job)));
    assert.deepEqual(counts, jobs.map(() => 1));
    await eventually(() => shares, shares.map((_, turn) => jobs.filter((job) => job % 3 === turn)));
  });
}
