"""Collects garbage beside plain work. With `finalizer`, the collection is stuck in another thread instead."""

import gc
import sys
import threading
import time

KEPT = [[] for _ in range(100_000)]
is_stuck = threading.Event()


class Stubborn:
    def __del__(self):
        is_stuck.set()
        time.sleep(3600)


def get_stuck():
    cycle = Stubborn()
    cycle.itself = cycle
    del cycle
    gc.collect()


def collect():
    gc.collect()


def compute(seconds):
    due = time.thread_time() + seconds
    while time.thread_time() < due:
        count = 0
        while count < 5000:
            count += 1


gc.disable()
if sys.argv[1:] == ["finalizer"]:
    threading.Thread(target=get_stuck).start()
    is_stuck.wait()
print("ready", flush=True)
while True:
    before = time.thread_time()
    collect()
    compute(max(time.thread_time() - before, 0.001))
