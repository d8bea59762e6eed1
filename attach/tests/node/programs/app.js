// Runs each line of its input as a command, and answers with a line.
const { execFileSync } = require("node:child_process");
const cluster = require("node:cluster");
const crypto = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const { isMainThread, parentPort, Worker, workerData } = require("node:worker_threads");

const ORDERS = Array.from({ length: 200 }, (_, id) => ({ id, name: `order ${id}`, prices: [id, id / 3] }));
const BYTES = Buffer.alloc(1 << 18);
const CELL = new Int32Array(new SharedArrayBuffer(4));
const kept = [];
const truth = { serialise: 0, hash: 0, rank: 0 };
/** Results go here, so that V8 cannot leave the work out. */
const sink = {};

const isReleased = () => fs.existsSync("released");
const later = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

function serialise() {
  for (let round = 0; round < 20; round++) sink.last = JSON.parse(JSON.stringify(ORDERS));
}

function hash() {
  for (let round = 0; round < 15; round++) sink.last = crypto.createHash("md5").update(BYTES).digest();
}

function rank() {
  for (let round = 0; round < 60; round++) sink.last = ORDERS.map((it) => (it.id * 7919) % 199).sort((a, b) => a - b);
}

function doze() {
  Atomics.wait(CELL, 0, 0, 60);
}

/** This thread's CPU time in nanoseconds. The process's would include V8's helpers, which have no stacks. */
function threadClock() {
  // This makes the kernel bring the thread's clock up to date.
  process.cpuUsage();
  return Number.parseInt(fs.readFileSync("/proc/thread-self/schedstat", "latin1"), 10);
}

/** Does each piece of work once, in a random order, and counts its CPU time. */
function round() {
  for (const work of [serialise, hash, rank].sort(() => Math.random() - 0.5)) {
    const before = threadClock();
    work();
    truth[work.name] += threadClock() - before;
  }
}

async function repeat(work, pauseMillis) {
  for (;;) {
    work();
    await later(pauseMillis);
  }
}

function spin() {
  let sum = 0;
  // A function of the app's own for this check would now and then be the one that is named.
  while (++sum % 1e7 || !fs.existsSync("released")); // spins
}

/** Spins, and notes whether anything else has used Node's array of stats or its pool of small Buffers meanwhile. */
function watchScratch() {
  const { statValues } = process.binding("fs");
  const [stats, first] = [statValues.join(), Buffer.from("a")];
  spin();
  const second = Buffer.from("a");
  sink.changed = [];
  if (statValues.join() !== stats) sink.changed.push("stats");
  if (second.buffer !== first.buffer || second.byteOffset - first.byteOffset > 64) sink.changed.push("pool");
}

/** Spins until V8's sampler has begun, and exits: with 7 if the sampler has ended by the app's own listener, else with 8. */
function exitWhileSampled() {
  const nameOf = (tid) => {
    try {
      return fs.readFileSync(`/proc/self/task/${tid}/comm`, "latin1");
    } catch {
      return "a thread that has ended";
    }
  };
  const isSampled = () => fs.readdirSync("/proc/self/task").some((tid) => nameOf(tid).startsWith("v8:ProfEvntProc"));
  process.on("exit", () => {
    // A thread is listed for a moment after it has been joined.
    for (let turn = 0; turn < 1000 && isSampled(); turn++) Atomics.wait(CELL, 0, 0, 10);
    if (isSampled()) process.exitCode = 8;
  });
  while (!isSampled());
  process.exit(7);
}

function backtrack() {
  /^(a+)+$/.test(`${"a".repeat(64)}!`); // backtracks
}

function park() {
  while (!isReleased()) Atomics.wait(CELL, 0, 0, 3000);
}

function runChild() {
  execFileSync("sh", ["-c", "until [ -e released ]; do sleep 0.1; done"]);
}

/** One native call that takes about this many seconds of CPU time. */
function prepareDerivation(seconds) {
  const derive = (rounds) => crypto.pbkdf2Sync("a", "b", rounds, 32, "sha256");
  const time = () => {
    const before = process.cpuUsage();
    derive(20_000);
    const { user, system } = process.cpuUsage(before);
    return user + system;
  };
  // Whatever disturbs a timing makes it longer, and would make the call shorter.
  const micros = Math.min(...Array.from({ length: 5 }, time));
  return () => derive(Math.round((20_000 * seconds * 1e6) / micros));
}

function makeLarge() {
  for (let count = 0; count < 300; count++) sink.last = new Array(3000).fill(0);
}

function makeSmall() {
  for (let count = 0; count < 1000; count++) sink.last = new Array(300).fill(0);
}

function descend(depth, work) {
  if (depth === 0) work();
  else descend(depth - 1, work);
}

const works = {
  hash,
  spin,
  watchScratch,
  exitWhileSampled,
  backtrack,
  park,
  runChild,
  twice: () => [spin(), setImmediate(backtrack)],
  deep: () => descend(600, spin),
  allocate: () => [makeLarge(), makeSmall()],
  mixed: () => [round(), round(), round(), doze()],
  compress: () => crypto.pbkdf2("a", "b", 10_000, 32, "sha256", () => {}),
};

/** Signals a process at the `count`th time that the inspector reaches a step. */
function sabotage(step, count, signal, pid) {
  const inspector = require("node:inspector");
  let left = Number(count);
  const reach = (name) => name === step && --left === 0 && process.kill(Number(pid), signal);
  const { close } = inspector;
  const { post } = inspector.Session.prototype;
  process.on("internalMessage", () => reach("open"));
  inspector.close = () => [reach("close"), close()];
  inspector.Session.prototype.post = function (method, ...rest) {
    reach(method);
    return post.call(this, method, ...rest);
  };
}

/** Has the inspector take this long over a method. */
function delay(slowMethod, millis) {
  const { prototype } = require("node:inspector").Session;
  const { post } = prototype;
  prototype.post = function (method, ...rest) {
    if (method === slowMethod) Atomics.wait(CELL, 0, 0, Number(millis));
    return post.call(this, method, ...rest);
  };
}

/** Has the app exit as soon as it can, once the inspector has reached a method. */
function exitAt(lastMethod) {
  const { prototype } = require("node:inspector").Session;
  const { post } = prototype;
  prototype.post = function (method, ...rest) {
    if (method === lastMethod) Promise.resolve().then(() => process.exit(7));
    return post.call(this, method, ...rest);
  };
}

/** Notes whether podspy's helper is still there when it stops its timer. */
function watchLeaving() {
  const timers = require("node:timers");
  const clear = timers.clearInterval;
  timers.clearInterval = (timer) => {
    sink.helperAsItLeft = commands.helper();
    clear(timer);
  };
}

const commands = {
  ping: () => "pong",
  later: (millis) => later(Number(millis)),
  helper: () => Symbol.for("podspy.1") in globalThis,
  fillExitListeners() {
    while (process.listenerCount("exit") < process.getMaxListeners()) process.on("exit", () => {});
  },
  exitListeners: () => `${process.listenerCount("exit")} of ${process.getMaxListeners()}`,
  evaluate: (...words) => new Function("require", `return ${words.join(" ")}`)(require),
  repeat: (work, pauseMillis) => void repeat(works[work], Number(pauseMillis)),
  block: (work) => void setImmediate(works[work]),
  derive: (seconds) => void setImmediate(prepareDerivation(Number(seconds))),
  truth: () => JSON.stringify(truth),
  resetTruth: () => void Object.assign(truth, { serialise: 0, hash: 0, rank: 0 }),
  rounds: (count) => void Array.from({ length: Number(count) }, round),
  keep: (mebibytes) => kept.push(Array.from({ length: Number(mebibytes) * 16 }, () => new Array(8192).fill(0))),
  sabotage,
  delay,
  exitAt,
  watchLeaving,
  helperAsItLeft: () => sink.helperAsItLeft,
  changedScratch: () => sink.changed,
  async worker(how, work) {
    const worker = new Worker(__filename, { workerData: [how, work, "5"] });
    kept.push(worker);
    await once(worker, "message");
  },
  endWorkers: () => Promise.all(kept.map((worker) => worker.terminate())),
  async fork(work) {
    // By default all workers have the same port, as here.
    cluster.setupPrimary({ inspectPort: process.debugPort });
    const worker = cluster.fork({ WORK: work });
    await once(worker, "message");
    return worker.process.pid;
  },
};

if (!isMainThread) {
  const [how, ...rest] = workerData;
  commands[how](...rest);
  parentPort.postMessage("ready");
} else if (cluster.isWorker) {
  if (process.env.WORK === "fragile") process.on("SIGUSR1", hash).off("SIGUSR1", hash);
  else repeat(works[process.env.WORK], 20);
  process.send("ready");
} else {
  require("node:readline")
    .createInterface({ input: process.stdin })
    .on("line", async (line) => {
      const [name, ...rest] = line.split(" ");
      fs.writeSync(1, `${await commands[name](...rest)}\n`);
    });
}
