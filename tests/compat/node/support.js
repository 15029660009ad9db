// What the Node tests share: the server's address and waits with a deadline.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");

const url = process.env.SERVER_URL;
assert.ok(url, "SERVER_URL is not set: run these tests through scripts/compat.sh");

// Only a failing test waits this long.
const DEADLINE_MS = 60_000;

/** Polls until `probe` gives `expected`, and fails with the difference if it never does. */
async function eventually(probe, expected) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      return assert.deepEqual(await probe(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(10);
  }
}

/** The strings "0", "1" and so on. */
const numbered = (count) => Array.from({ length: count }, (_, n) => String(n));

module.exports = { url, eventually, numbered };
