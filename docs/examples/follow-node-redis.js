// Prints each message of a kept channel once, in order:  node follow-node-redis.js URL CHANNEL
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient } = require("redis");

// Calls handle with each payload after the ID last, over any number of reconnects.
async function follow(url, channel, handle, onGap, last = "0") {
  function onMessage(message) {
    const id = message.slice(0, message.indexOf(" "));
    const [epoch, number] = last.split("-");
    if (number && id !== `${epoch}-${Number(number) + 1}`) onGap();
    handle(message.slice(id.length + 1));
    last = id;
  }

  for (;;) {
    // Left to itself, node-redis would reconnect and subscribe again with the old ID.
    const client = createClient({ url, socket: { reconnectStrategy: false } });
    const lost = new Promise((resolve) => client.on("error", resolve));
    const subscribed = client.connect().then(() => client.subscribe(`__since__:${last}:${channel}`, onMessage));
    const error = await Promise.race([lost, subscribed.then(() => lost, (refusal) => refusal)]);
    console.error(error.message);
    if (client.isOpen) client.destroy();
    await sleep(200);
  }
}

follow(process.argv[2], process.argv[3], console.log, () => console.log("(gap)"));
