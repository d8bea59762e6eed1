"""Has a cache of 2 MiB. For each line of input it does what the line names, and prints a PID."""

import ctypes
import os
import sys

CACHE = [bytes([number]) * 10_000 for number in range(200)]
KEPT = []


def native():
    """Leaks 64 MiB in C."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(1024):
        ctypes.memset(libc.malloc(1 << 16), 1, 1 << 16)


def fragment():
    """Fills 64 MiB with small objects, and keeps one in a hundred, which pins nearly every page."""
    KEPT.extend([b"%400d" % number for number in range(150_000)][::100])


def crowd():
    KEPT.extend([str(number)] for number in range(300_000))


def fork():
    if os.fork():
        os.wait()
        sys.exit()


print(os.getpid(), flush=True)
for line in sys.stdin:
    globals()[line.strip()]()
    print(os.getpid(), flush=True)
