// Runs on one thread of the app. Gives the kernel's id of that thread, and the size of its heap.
((load) => {
  const heap = load("node:v8").getHeapStatistics();
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ").replaceAll("_", "-");
  const bytesOf = (space) => [...flags.matchAll(`--max-${space}-space-size[= ](\\d+)`)].at(-1)?.[1] * 2 ** 20;
  // Only the old generation can hold a profile. V8's limit adds three semi-spaces, by default under a tenth of it.
  const limit = heap.heap_size_limit;
  const oldLimit = Math.min(bytesOf("old") || limit - (3 * bytesOf("semi") || limit / 10), limit);
  let tid = null;
  try {
    tid = Number(load("node:fs").readlinkSync("/proc/thread-self").split("/").pop());
  } catch {
    // The permission model may forbid this.
  }
  return JSON.stringify({ tid, used_bytes: heap.used_heap_size, limit_bytes: Math.max(0, Math.floor(oldLimit)) });
})(process.getBuiltinModule ?? require);
