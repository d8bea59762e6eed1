"""Holds as many objects as its first argument says, as crowd.rb does."""

import random
import sys


class Record:
    def __init__(self, name):
        self.name = name


RECORDS = [Record(f"record {number}") for number in range(int(sys.argv[1]) // 2)]
if sys.argv[2] == "shuffled":
    random.Random(1).shuffle(RECORDS)

print("ready", flush=True)
sys.stdin.read()
