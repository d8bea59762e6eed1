// Runs in the app, for the length of one capture. It holds the recording while the inspector is closed, and cleans up
// by itself if podspy is gone.
//
// The inspector runs this between any two statements of the app, or of Node's own code. Node's lists of timers may be
// half changed at that moment, so they are touched only from a microtask. Nor may this write to the scratch memory that
// Node shares among its callers, as `process.hrtime`, `fs.stat`, `fs.readFile` and small Buffers do. And
// `process.uptime` would move the loop's clock, by which podspy tells that the loop is blocked.
globalThis[Symbol.for("podspy.1")] ??= ((load) => {
  const { Buffer } = load("node:buffer");
  const fs = load("node:fs");
  const inspector = load("node:inspector");
  const timers = load("node:timers");
  const KEY = Symbol.for("podspy.1");
  const READ_BYTES = 4096;
  const WATCH_MILLIS = 500;
  const MAX_HANG_UP_MILLIS = 800;
  /** An answer that is ready with less time to spare may meet podspy's hang-up. */
  const MIN_SPARE_MILLIS = 200;

  /** While podspy has the inspector open: its port, and whether Node chose that port. */
  let opened;
  /** How many closes still wait for the event loop to turn. */
  let closing = 0;
  /** The capture's session, with its owner's PID and token, and the time at which it is given up. */
  let capture;
  let watchdog;
  /** While podspy is connected: its PID, and the inspector's port. */
  let client;
  let listensForExit = false;

  const whenSafe = (action) => Promise.resolve().then(action);

  function readText(path) {
    const descriptor = fs.openSync(path, "r");
    try {
      const bytes = Buffer.alloc(READ_BYTES);
      let text = "";
      for (;;) {
        const count = fs.readSync(descriptor, bytes, 0, READ_BYTES, null);
        if (count === 0) return text;
        text += bytes.toString("latin1", 0, count);
      }
    } finally {
      fs.closeSync(descriptor);
    }
  }

  function exists(pid) {
    try {
      process.kill(pid, 0);
    } catch (error) {
      return error.code !== "ESRCH";
    }
    return true;
  }

  /** Whether the process has been killed, which takes it a moment. */
  function isDying(pid) {
    try {
      const status = readText(`/proc/${pid}/status`);
      return /^State:\s+[ZX]/m.test(status) || /^ShdPnd:\s+\w*[13579bdf]\w\w$/m.test(status);
    } catch {
      return !exists(pid);
    }
  }

  /** Up to Node 24, the app crashes if the inspector's thread finds a hang-up and an answer in one turn. */
  function letHangUpPass(givesUpAt) {
    const isLate = Date.now() > givesUpAt - MIN_SPARE_MILLIS;
    if (!client || !(isLate || (client.pid && isDying(client.pid)))) return;
    const cell = new Int32Array(new SharedArrayBuffer(4));
    const deadline = Date.now() + MAX_HANG_UP_MILLIS;
    while (hasClient(client.port) && Date.now() < deadline) Atomics.wait(cell, 0, 0, 10);
    Atomics.wait(cell, 0, 0, 100);
  }

  /** 01 is the state of a connection, and 08 of one whose hang-up Node has not seen yet. */
  function hasClient(port) {
    const established = new RegExp(`:${port.toString(16).padStart(4, "0")} \\S+ 0[18] `, "i");
    return ["tcp", "tcp6"].some((table) => {
      try {
        return established.test(readText(`/proc/self/net/${table}`));
      } catch {
        return false;
      }
    });
  }

  function close() {
    const hadAnyPort = opened?.isAnyPort;
    const closeNow = () => {
      inspector.close();
      if (hadAnyPort) process.debugPort = 0;
    };
    opened = undefined;
    closeNow();
    // SIGUSR1 both interrupts the running code and wakes the loop. So if the loop has not polled since the signal,
    // it will open the inspector a second time. It has polled by the second immediate.
    const closeAgain = (turns) => {
      if (!opened && inspector.url()) closeNow();
      if (turns > 1) timers.setImmediate(closeAgain, turns - 1);
      else closing--;
    };
    closing++;
    whenSafe(() => timers.setImmediate(closeAgain, 2));
  }

  function end() {
    const session = capture?.session;
    capture = undefined;
    session?.disconnect();
  }

  /**
   * `process.exit` leaves V8's sampler running while it frees what that needs, which can end the app with SIGSEGV.
   * This cannot wait for a microtask, since a busy script may exit before any has run.
   */
  function endAtExit() {
    if (process._exiting) throw new Error("the app is exiting");
    if (listensForExit) return;
    listensForExit = true;
    changeListenerLimit(1);
    process.prependListener("exit", end);
  }

  function ignoreExit() {
    if (!listensForExit) return;
    process.off("exit", end);
    changeListenerLimit(-1);
  }

  /** One listener too many would give the app a warning. A limit of 0 is none. */
  function changeListenerLimit(change) {
    const limit = process.getMaxListeners();
    if (limit > 0) process.setMaxListeners(limit + change);
  }

  function watch() {
    // Closing would block the loop for as long as a client stays, and a stopped one stays.
    const watched = client;
    const isAttended = watched?.pid && !isDying(watched.pid);
    if (opened && !isAttended && !hasClient(opened.port)) close();
    if (capture && (Date.now() > capture.expiry || (capture.owner && !exists(capture.owner)))) end();
    // A new client can enter at any call. So none comes between this check and the helper's removal.
    if (!opened && !capture && !closing && !isAttended && client === watched) {
      delete globalThis[KEY];
      ignoreExit();
      timers.clearInterval(watchdog);
    }
  }

  function own(token) {
    if (capture?.token !== token) throw new Error("the recording has ended, or another has taken its place");
    return capture;
  }

  const methods = {
    /** Returns whether podspy opened the inspector, which an earlier signal of its own may have done. */
    enter(port, isOurs, isAnyPort, pid) {
      client = { pid: pid && exists(pid) ? pid : 0, port };
      if (isOurs || closing) opened = { port, isAnyPort };
      whenSafe(() => {
        watchdog ??= timers.setInterval(watch, WATCH_MILLIS).unref();
      });
      return opened !== undefined;
    },

    /** Returns the worker threads. */
    begin(token, owner, lifetimeMillis) {
      end();
      const session = new inspector.Session();
      const inbox = [];
      const workers = [];
      capture = { token, owner: exists(owner) ? owner : 0, expiry: Date.now() + lifetimeMillis, session, inbox };
      // Only the title has the worker's threadId in every release.
      const list = ({ params }) => workers.push([params.sessionId, params.workerInfo.title]);
      session.connect();
      session.on("NodeWorker.attachedToWorker", list);
      session.on("NodeWorker.receivedMessageFromWorker", ({ params }) =>
        inbox.push([params.sessionId, params.message]),
      );
      session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
      session.off("NodeWorker.attachedToWorker", list);
      session.on("NodeWorker.detachedFromWorker", ({ params }) => {
        if (workers.some(([id]) => id === params.sessionId)) inbox.push([params.sessionId, null]);
      });
      return workers;
    },

    echo: (value) => value,

    /** Calls a method of the inspector's protocol on the main thread, which answers at once. */
    post(token, method, params) {
      if (method === "Profiler.start") endAtExit();
      let answer;
      own(token).session.post(method, params, (error, result) => {
        answer = error ? { error: { message: error.message } } : { result };
      });
      return answer;
    },

    send(token, sessionId, message) {
      own(token).session.post("NodeWorker.sendMessageToWorker", { sessionId, message }, () => {});
    },

    /** Returns what the workers have answered since the last call, with null for one that has ended. */
    receive: (token) => own(token).inbox.splice(0),

    leave(tokenToEnd, shouldClose) {
      client = undefined;
      try {
        if (capture && capture.token === tokenToEnd) end();
      } finally {
        if (shouldClose) close();
      }
    },
  };

  /**
   * Returns the time for which the call held up the event loop, a space, and the result as JSON.
   * `givesUpAt` is the time of day at which podspy stops waiting for that, and hangs up.
   */
  return (name, args, givesUpAt = Infinity) => {
    const start = Date.now();
    const json = JSON.stringify(methods[name](...args) ?? null);
    letHangUpPass(givesUpAt);
    return `${Date.now() - start} ${json}`;
  };
})(process.getBuiltinModule ?? require);
