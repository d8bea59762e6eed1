"""Spends CPU, waiting time or memory in shares that it measures itself. It begins and ends on a line of input each."""

import collections
import json
import random
import sys
import threading
import time

PAGE = 4096
spent = collections.Counter()
cpu = collections.Counter()
kept = []
running = True


def spin(rounds):
    count = 0
    while count < rounds:
        count += 1


def heavy():
    spin(360_000)


def crunch():
    """The kernel often takes the CPU away as the CPU clock is read, so that must happen within this function."""
    before = time.thread_time()
    spin(CRUNCH)
    cpu["crunch"] += time.thread_time() - before


def light():
    spin(140_000)


def background():
    spin(200_000)


def rounds_per_second():
    before = time.thread_time()
    spin(200_000)
    return 200_000 / (time.thread_time() - before)


def vary(rounds):
    """Requests that were all alike would fall into step with the samples."""
    return int(rounds * (0.5 + random.random()))


def query():
    spin(vary(3 * QUARTER_OF_REQUEST))


def render():
    spin(vary(QUARTER_OF_REQUEST))


def idle():
    time.sleep(0.001)


def nap():
    time.sleep(0.006)


def long_nap():
    time.sleep(0.017)


def keep_pages(times):
    for _ in range(times):
        kept.append(b"x" * (64 * PAGE))
        due = time.thread_time() + 0.003
        while time.thread_time() < due:
            spin(1000)


def grow_much():
    keep_pages(12)


def grow_little():
    keep_pages(4)


def resident():
    with open("/proc/self/statm") as statm:
        pages = statm.read().split()
    return (int(pages[1]) - int(pages[2])) * PAGE


def repeat(meter, steps, pause):
    while running:
        for step in steps:
            before = meter()
            step()
            spent[step.__name__] += meter() - before
            pause()


# How much of a request no sampler can see depends on its length, so that is the same on any machine.
REQUEST_SECONDS = {"bursts": 0.0001, "longer_requests": 0.003}.get(sys.argv[1], 0.001)
ROUNDS_PER_SECOND = max(rounds_per_second() for _ in range(3))
QUARTER_OF_REQUEST = int(REQUEST_SECONDS / 4 * ROUNDS_PER_SECOND)
# Beside its naps, this is long enough for four copies to want more than one CPU.
CRUNCH = int(0.012 * ROUNDS_PER_SECOND)
REQUEST = (time.thread_time, [query, render, idle], lambda: None)
ROUNDS = {
    "cpu": [(time.thread_time, [heavy, light], nap), (time.thread_time, [background], long_nap)],
    # These read the CPU clock every few hundred microseconds, as an instrumented app does.
    "busy": [(time.thread_time, [query, render], lambda: None)],
    "bursts": [REQUEST],
    "requests": [REQUEST],
    "longer_requests": [REQUEST],
    "wall": [(time.monotonic, [crunch, nap, long_nap], lambda: None)],
    "growth": [(resident, [grow_much, grow_little], lambda: spin(200_000))],
}

print("ready", flush=True)
input()
threads = [threading.Thread(target=repeat, args=arguments, name="worker") for arguments in ROUNDS[sys.argv[1]]]
for thread in threads:
    thread.start()
input()
running = False
for thread in threads:
    thread.join()
print(json.dumps({"spent": spent, "cpu": cpu}), flush=True)
input()
