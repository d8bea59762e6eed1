"""A cache that is never evicted, beside threads that make and drop more than it gains. Each line of input asks its size."""

import collections
import gc
import json
import sys
import threading
import time

from scale import sized, weights

BODY = json.dumps([{"id": index + 1000, "name": f"n{index}"} for index in range(3000)])
CACHE = {}
RECENT = collections.deque(maxlen=3)
STABLE = sized("stable", json.loads(BODY))


def leak(number):
    CACHE[number] = json.loads(BODY)[:1000]


def keep_leaking():
    for number in range(40, 150):
        leak(number)
        time.sleep(0.2)


def churn(batch):
    while batch:
        RECENT.append(json.loads(BODY)[:500])
        cycle = [{index: [index] for index in range(2000)}]
        cycle.append(cycle)


def collect():
    while True:
        gc.collect()
        time.sleep(0.05)


for number in range(40):
    leak(number)
for work in (keep_leaking, lambda: churn(json.loads(BODY)), collect):
    threading.Thread(target=work, daemon=True).start()
while not RECENT:
    time.sleep(0.01)
print(weights["stable"], flush=True)
for _ in sys.stdin:
    print(len(CACHE), flush=True)
