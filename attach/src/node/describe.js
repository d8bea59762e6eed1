// Runs on one thread of the app. Gives the kernel's id of that thread, and the size of its heap.
((load) => {
  const heap = load("node:v8").getHeapStatistics();
  let tid = null;
  try {
    tid = Number(load("node:fs").readlinkSync("/proc/thread-self").split("/").pop());
  } catch {
    // The permission model may forbid this.
  }
  return JSON.stringify({ tid, used_bytes: heap.used_heap_size, limit_bytes: heap.heap_size_limit });
})(process.getBuiltinModule ?? require);
