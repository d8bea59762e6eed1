"""Works for WORK and sleeps for REST milliseconds in turn.

Every copy keeps to the same CPU, so one that never rests crowds the others on a machine of any size.
"""

import os
import pathlib
import sys
import time

WORK, REST = (int(milliseconds) / 1000 for milliseconds in sys.argv[1:])


def work():
    due = time.thread_time() + WORK
    while time.thread_time() < due:
        sum(range(2000))


pathlib.Path("/tmp/ready").touch()
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
while True:
    work()
    time.sleep(REST)
