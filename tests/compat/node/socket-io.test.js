// Three socket.io nodes that know of each other only through the Redis adapter.
// SERVER_URL may name several servers that act as one. The nodes are then spread over them.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { test } = require("node:test");
const { createAdapter, createShardedAdapter } = require("@socket.io/redis-adapter");
const Redis = require("ioredis");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io: connectBrowser } = require("socket.io-client");
const { url, eventually } = require("./support");

const urls = url.split(" ");
const ADAPTERS = {
  classic: (publisher, subscriber, key) => createAdapter(publisher, subscriber, { key }),
  sharded: (publisher, subscriber, key) => createShardedAdapter(publisher, subscriber, { channelPrefix: key }),
};
const LIBRARIES = {
  ioredis: async (url) => new Redis(url),
  "node-redis": (url) => createClient({ url }).connect(),
};

/** A node with one browser connected to it, which records the news it hears. */
async function startNode(t, adapter, library, key, number) {
  const own = urls[number % urls.length];
  const [publisher, subscriber] = [await library(own), await library(own)];
  const http = createServer().listen(0, "127.0.0.1");
  await once(http, "listening");
  const io = new Server(http, { adapter: adapter(publisher, subscriber, key) });
  const browser = connectBrowser(`http://127.0.0.1:${http.address().port}`, { transports: ["websocket"] });
  const heard = [];
  browser.on("news", (news) => heard.push(news));
  browser.on("roll call", (answer) => answer(browser.id));
  const [[socket]] = await Promise.all([once(io, "connection"), once(browser, "connect")]);
  t.after(() => browser.close() && io.close());
  // The reply to this follows the confirmations of all that the adapter has subscribed to.
  const subscribed = () => subscriber.ping();
  return { io, socket, heard, subscribed };
}

for (const [adapterName, adapter] of Object.entries(ADAPTERS)) {
  for (const [libraryName, library] of Object.entries(LIBRARIES)) {
    test(`the ${adapterName} adapter on ${libraryName}`, async (t) => {
      const key = `${adapterName}-${libraryName}`;
      const nodes = await Promise.all([1, 0, 2].map((number) => startNode(t, adapter, library, key, number)));
      const [here, there, beside] = nodes;
      const ids = nodes.map((node) => node.socket.id).sort();
      there.socket.join("sports");
      await Promise.all(nodes.map((node) => node.subscribed()));
      assert.equal(await here.io.of("/").adapter.serverCount(), 3);

      const bytes = Buffer.from([0, 255, 13, 10]);
      here.io.to("sports").emit("news", "goal");
      here.io.emit("news", bytes);
      await eventually(() => [here.heard, there.heard], [[bytes], ["goal", bytes]]);

      assert.deepEqual((await here.io.fetchSockets()).map((socket) => socket.id).sort(), ids);
      assert.deepEqual((await here.io.timeout(20_000).emitWithAck("roll call")).sort(), ids);
      for (const node of [there, beside]) node.io.on("double", (n, answer) => answer(2 * n));
      assert.deepEqual(await here.io.serverSideEmitWithAck("double", 21), [42, 42]);
    });
  }
}
