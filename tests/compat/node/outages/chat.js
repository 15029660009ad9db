// A Socket.IO server on ioredis, as its manual sets one up, with one browser connected to it.
//
// It broadcasts a number every 10 ms. The adapter does not await PUBLISH, so an error reply ends the
// process. For each line on its input it prints the last number that the browser has from each server.
const { createServer } = require("node:http");
const { createInterface } = require("node:readline");
const { createAdapter } = require("@socket.io/redis-adapter");
const Redis = require("ioredis");
const { Server } = require("socket.io");
const { io: connectBrowser } = require("socket.io-client");
const { url } = require("../support");

const name = process.argv[2];
const publisher = new Redis(url);
const subscriber = publisher.duplicate();
// A lost connection is reported here, and then made again.
for (const client of [publisher, subscriber]) client.on("error", () => {});

const http = createServer();
const io = new Server(http, { adapter: createAdapter(publisher, subscriber) });
const heard = {};
let sent = 0;
http.listen(0, "127.0.0.1", () => {
  const browser = connectBrowser(`http://127.0.0.1:${http.address().port}`, { transports: ["websocket"] });
  browser.on("news", (sender, number) => (heard[sender] = number));
  setInterval(() => io.emit("news", name, ++sent), 10);
});
createInterface({ input: process.stdin }).on("line", () => console.log(JSON.stringify({ sent, heard })));
