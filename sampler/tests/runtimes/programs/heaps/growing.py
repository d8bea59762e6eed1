"""Large containers that grow, and so move their items, all the time. Each line of input asks how many items they have."""

import collections
import sys
import threading
import time

from scale import floats

LIST = floats(30_000)
DICT = dict.fromkeys(floats(30_000))
SET = set(floats(30_000))
DEQUE = collections.deque(floats(30_000))


def grow():
    while len(LIST) < 400_000:
        for total in range(len(LIST), len(LIST) + 100):
            LIST.append(total + 0.5)
            DICT[total + 0.5] = None
            SET.add(total + 0.5)
            DEQUE.append(total + 0.5)
        time.sleep(0.002)


threading.Thread(target=grow, daemon=True).start()
print(flush=True)
for _ in sys.stdin:
    print(len(DEQUE), flush=True)
