// ShareDB: two servers that publish each other's edits from a script.
const { test } = require("node:test");
const { promisify } = require("node:util");
const ShareDB = require("sharedb");
const redisPubSub = require("sharedb-redis-pubsub");
const { url, eventually } = require("../support");

test("an edit at one server reaches a subscriber of the other", async () => {
  const db = new ShareDB.MemoryDB();
  const servers = [1, 2].map(() => new ShareDB({ db, pubsub: redisPubSub({ url }) }));
  const [writer, reader] = servers.map((server) => server.connect().get("notes", "first"));
  const call = (doc, method, ...values) => promisify(doc[method]).call(doc, ...values);

  await call(writer, "create", { count: 0 });
  await call(reader, "subscribe");
  for (let n = 0; n < 20; n++) await call(writer, "submitOp", [{ p: ["count"], na: 1 }]);
  await eventually(() => reader.data, { count: 20 });
});
