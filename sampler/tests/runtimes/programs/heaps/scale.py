"""Weighs what a program holds, by the interpreter's own counts, and prints that for a test to compare."""

import gc
import json
import sys
import tracemalloc
import types

COUNT = 4000
weights = {}


def floats(count=None):
    """No two are one object, and each takes just what `getsizeof` says."""
    return [index + 0.5 for index in range(COUNT if count is None else count)]


def sized(path, value):
    """Weighs a value by `getsizeof`, over all that the collector says that it leads to."""
    seen, pending = {}, [value]
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, (type, types.ModuleType)):
            seen[id(item)] = sys.getsizeof(item)
            # In a free-threaded build, each such call stops all threads.
            pending += () if isinstance(item, float) else gc.get_referents(item)
            # The collector skips keys that are strings.
            pending += item if isinstance(item, dict) else ()
    weights[path] = sum(seen.values())
    return value


def traced(path, make):
    """Weighs a value by what was allocated to make it, which includes what `getsizeof` leaves out."""
    gc.collect()
    tracemalloc.start()
    value = make()
    gc.collect()
    weights[path] = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return value


def report_and_wait():
    print(json.dumps(weights), flush=True)
    sys.stdin.read()
