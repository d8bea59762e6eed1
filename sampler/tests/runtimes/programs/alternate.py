"""Alternates between C calls, which have their callees in one place. It begins and ends on a line of input each.

The mode `long` times calls of some hundred microseconds. The others make calls that are faster than a stack is copied.
A line's comment names the only C function that it calls.
"""

import collections
import json
import re
import sys
import threading
import time
import zlib

DATA = bytes(range(256)) * 1024
TEXT = "a b " * 32_000
ACCENTS = "né" * 300_000
NUMBERS = [number * 7919 % 1000 for number in range(20_000)]
PATTERN = re.compile("[ab] [xy]")
SPACE = re.compile(" ")
spent = collections.Counter()
running = True


def long():
    clock = time.thread_time
    while running:
        t0 = clock()  # time.thread_time
        zlib.compress(DATA)  # zlib.compress
        t1 = clock()  # time.thread_time
        PATTERN.search(TEXT)  # re.Pattern.search
        t2 = clock()  # time.thread_time
        sorted(NUMBERS)  # sorted
        t3 = clock()  # time.thread_time
        ACCENTS.encode(encoding="utf-8")  # str.encode
        t4 = clock()  # time.thread_time
        turns.append((t1 - t0, t2 - t1, t3 - t2, t4 - t3))  # list.append


def key(number):
    return number


def short(text="a b", data=b"a b", queue=collections.deque(maxlen=1), items=[]):  # noqa: B006
    while running:
        text.split(sep=" ")  # str.split
        data.split(sep=b" ")  # bytes.split
        SPACE.split(text)  # re.Pattern.split
        queue.append(len)  # collections.deque.append
        items.append(len)  # list.append
        items.pop()  # list.pop
        max(data, key=key)  # max
        zlib.crc32(data)  # zlib.crc32
        type(text)  # type
        getattr(text, "split")  # getattr  # noqa: B009
        sum(data)  # sum


def results(text="a b", table={1: len}):  # noqa: B006
    """The threads hand over the GIL at the end of a call, when its result lies where its callee was."""
    while running:
        type(text)  # type
        getattr(text, "split")  # getattr  # noqa: B009
        table.get(1)  # dict.get


turns = []
work = globals()[sys.argv[1]]
threads = [threading.Thread(target=work) for _ in range(2 if work is results else 1)]
print("ready", flush=True)
input()
for thread in threads:
    thread.start()
input()
running = False
for thread in threads:
    thread.join()
for name, seconds in zip(["zlib.compress", "re.Pattern.search", "sorted", "str.encode"], zip(*turns)):
    spent[name] = sum(seconds)
print(json.dumps({"spent": spent, "cpu": {}}), flush=True)
input()
