"""Forks a worker that remembers 5 MiB of pages a second, until it is killed. Its parent then only sleeps.

At 50 MiB the worker waits for the file /tmp/walked.
"""

import os
import pathlib
import time


class AuditTrail:
    SEEN = []  # noqa: RUF012


pathlib.Path("/tmp/ready").touch()
if os.fork() == 0:
    while True:
        AuditTrail.SEEN.append(b"x" * (1 << 19))
        time.sleep(0.1)
        # On a starved node the walk of its heap would otherwise race the kill.
        while len(AuditTrail.SEEN) == 100 and not os.path.exists("/tmp/walked"):
            time.sleep(0.1)
time.sleep(3600)
