// Express in a cluster of two workers. The primary keeps them busy, and each worker counts its own CPU time.
const cluster = require("node:cluster");
const crypto = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");

const PORT = 3000;
const CATALOGUE = Array.from({ length: 500 }, (_, id) => ({ id, name: `article ${id}`, prices: [id, id / 3] }));
const micros = { copyCatalogue: 0, signReceipt: 0 };

function copyCatalogue() {
  return Array.from({ length: 20 }, () => JSON.parse(JSON.stringify(CATALOGUE))).length;
}

function signReceipt() {
  return crypto.pbkdf2Sync("receipt", "salt", 10_000, 32, "sha256").toString("hex");
}

function timed(work) {
  const before = process.cpuUsage();
  const result = work();
  const { user, system } = process.cpuUsage(before);
  micros[work.name] += user + system;
  return result;
}

function validateCoupon() {
  return /^(\w+-?)+$/.test(`${"SPRING".repeat(12)}!`);
}

function serve() {
  const app = require("express")();
  app.get("/health", (_, response) => response.send("ok"));
  app.get("/checkout", (_, response) => {
    const steps = Math.random() < 0.5 ? [copyCatalogue, signReceipt] : [signReceipt, copyCatalogue];
    response.json(steps.map(timed));
  });
  app.get("/truth", (_, response) => response.json({ pid: process.pid, ...micros }));
  app.get("/coupon", (_, response) => response.on("close", validateCoupon).send("checking"));
  app.listen(PORT);
}

async function sendLoad() {
  for (;;) {
    const request = fetch(`http://127.0.0.1:${PORT}/checkout`, { signal: AbortSignal.timeout(5000) });
    await request.then((response) => response.text()).catch(() => {});
    await sleep(20);
  }
}

if (cluster.isPrimary) {
  cluster.fork();
  cluster.fork();
  sendLoad();
  sendLoad();
} else {
  serve();
}
