"""Caches 10 MiB of pages a second: with "ill" all of them, and otherwise only the last few."""

import collections
import pathlib
import sys
import time

cache = collections.deque(maxlen=None if sys.argv[1:] == ["ill"] else 4)


def remember_page():
    cache.append(b"x" * (1 << 20))


pathlib.Path("/tmp/ready").touch()
while True:
    remember_page()
    time.sleep(0.1)
