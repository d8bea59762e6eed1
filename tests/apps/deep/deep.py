"""Works at the bottom of a stack of about 120 frames. For each line of input it prints the time and the work done."""

import sys
import threading
import time

work = 0


def descend(depth):
    global work
    if depth:
        descend(depth - 1)
    while True:
        sum(range(10_000))
        work += 1


def report():
    for _ in sys.stdin:
        print(time.monotonic(), work, flush=True)


threading.Thread(target=report, daemon=True).start()
descend(118)
