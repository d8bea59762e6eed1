"""Holds a large cache that never changes, and a list that grows on request.

A line of input is an order: `leak MIB`. With the argument `leaking` it takes 2 MiB a second by itself.
"""

import sys
import time

PAGES = [str(number) + "secret page" * 9091 for number in range(300)]
SEEN = []


def leak(mebibytes):
    for number in range(16 * mebibytes):
        SEEN.append(str(number).ljust(65536, "e"))


print("ready", flush=True)
while sys.argv[1:] == ["leaking"] and len(SEEN) < 16 * 200:
    leak(1)
    time.sleep(0.5)
for line in sys.stdin:
    leak(int(line.split()[1]))
    print("done 0", flush=True)
time.sleep(3600)
