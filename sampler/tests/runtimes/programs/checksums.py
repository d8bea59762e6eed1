"""Calls two of zlib's functions in turn. Each argument is how long a call of each takes, in microseconds: "90,10"."""

import sys
import time
import zlib


def crc(data):
    zlib.crc32(data)


def adler(data):
    zlib.adler32(data)


def data_for(function, microseconds):
    sample = bytes(100_000)
    timings = []
    for _ in range(20):
        began = time.perf_counter()
        function(sample)
        timings.append(time.perf_counter() - began)
    return bytes(int(len(sample) * microseconds / 1e6 / min(timings)))


def descend(depth):
    if depth > 0:
        descend(depth - 1)
    print(flush=True)
    while True:
        for for_crc, for_adler, count in rounds:
            for _ in range(count):
                crc(for_crc)
                adler(for_adler)


is_deep = sys.argv[1] == "deep"
rounds = []
for argument in sys.argv[1 + is_deep :]:
    first, second = map(int, argument.split(","))
    rounds.append((data_for(crc, first), data_for(adler, second), 20_000 // (first + second)))
descend(120 if is_deep else 0)
