// Prints each message of a kept channel once, in order:  node follow-ioredis.js URL CHANNEL
const Redis = require("ioredis");

// Calls handle with each payload after the ID last, over any number of reconnects.
function follow(url, channel, handle, onGap, last = "0") {
  // Left to itself, ioredis would subscribe again with the old ID.
  const client = new Redis(url, { autoResubscribe: false, autoResendUnfulfilledCommands: false });
  client.on("error", (error) => console.error(error.message));
  client.on("ready", () =>
    client.subscribe(`__since__:${last}:${channel}`).catch((error) => {
      console.error(error.message);
      setTimeout(() => client.disconnect(true), 200);
    }),
  );
  client.on("message", (_, message) => {
    const id = message.slice(0, message.indexOf(" "));
    const [epoch, number] = last.split("-");
    if (number && id !== `${epoch}-${Number(number) + 1}`) onGap();
    handle(message.slice(id.length + 1));
    last = id;
  });
}

follow(process.argv[2], process.argv[3], console.log, () => console.log("(gap)"));
