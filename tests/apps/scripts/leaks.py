"""Keeps a part of what another function allocates. A line of input starts it."""

import json
import sys
import time

KEPT = []
BODY = json.dumps([{"id": number, "name": f"n{number}"} for number in range(3000)])


def parse():
    return json.loads(BODY)


def remember(rows):
    KEPT.append(rows[:1000])


print("ready", flush=True)
sys.stdin.readline()
while True:
    remember(parse())
    time.sleep(0.01)
