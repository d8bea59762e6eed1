// Runs on one thread of the app, on top of the code that it has interrupted. Gives that code's stack, innermost first.
(function stack() {
  const MAX_FRAMES = 512;
  const settings = { stackTraceLimit: MAX_FRAMES + 1, prepareStackTrace: (_, sites) => sites };
  const saved = Object.keys(settings).map((key) => [key, Object.getOwnPropertyDescriptor(Error, key)]);
  try {
    for (const [key, value] of Object.entries(settings)) {
      Object.defineProperty(Error, key, { value, configurable: true, writable: true });
    }
    const holder = {};
    Error.captureStackTrace(holder, stack);
    // The first frame is this script's.
    const frames = holder.stack.slice(1).map((site) => ({
      name: site.getFunctionName() ?? "",
      url: site.getFileName() ?? "",
      first_line: site.getEnclosingLineNumber() ?? 0,
      line: site.getLineNumber() ?? 0,
    }));
    return JSON.stringify({ frames, is_truncated: frames.length === MAX_FRAMES });
  } finally {
    for (const [key, descriptor] of saved) {
      if (descriptor) Object.defineProperty(Error, key, descriptor);
      else delete Error[key];
    }
  }
})();
