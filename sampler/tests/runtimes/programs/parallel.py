"""Runs threads side by side. At a line of input it prints the CPU time that each has used."""

import gc
import json
import mmap
import sys
import threading
import time

kept = []


def spin(rounds):
    count = 0
    while count < rounds:
        count += 1


def steady():
    while True:
        spin(10_000)


def fitful():
    while True:
        spin(100_000)
        time.sleep(0.005)


def collect():
    kept.extend([] for _ in range(300_000))
    while True:
        gc.collect()


def leak():
    while True:
        with mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE) as memory:
            for offset in range(0, len(memory), mmap.PAGESIZE):
                memory[offset] = 1
                spin(200)


def asleep():
    time.sleep(3600)


def cpu_seconds():
    return {it.name: time.clock_gettime(time.pthread_getcpuclockid(it.ident)) for it in threads}


threads = [threading.Thread(target=globals()[name], name=name, daemon=True) for name in sys.argv[1:]]
for thread in threads:
    thread.start()
print("ready", flush=True)
for _ in sys.stdin:
    print(json.dumps(cpu_seconds()), flush=True)
