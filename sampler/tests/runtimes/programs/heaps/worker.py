"""Forks a worker that shares all that was loaded, and that prints its PID."""

import os
import sys

PRELOADED = [{"total": index + 0.5} for index in range(100_000)]

if os.fork() == 0:
    print(os.getpid(), flush=True)
sys.stdin.read()
