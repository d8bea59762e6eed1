"""Loads code that is spread over many pages, and forks a worker that sleeps at the bottom of it. Prints its PID."""

import os
import sys
import time

DEPTH = 200
padding = []
scope = {}
for depth in range(DEPTH):
    source = f"def step{depth}(rest): {f'step{depth + 1}(rest)' if depth + 1 < DEPTH else 'rest()'}"
    exec(compile(source, f"step{depth}.py", "exec"), scope)  # noqa: S102
    padding += [bytes(size) for size in range(16, 128, 8) for _ in range(40)]


def rest():
    print(os.getpid(), flush=True)
    # The worker ends with its input, which closes when the test does.
    sys.stdin.read()
    os._exit(0)


if os.fork() == 0:
    scope["step0"](rest)
time.sleep(3600)
