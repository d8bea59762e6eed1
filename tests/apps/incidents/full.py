"""Stays at 94% of 128 MiB, nearly all of it in one cache."""

import pathlib
import time

status = pathlib.Path("/proc/self/status").read_text()
own_kibibytes = int(status.split("RssAnon:")[1].split()[0])
CACHE = [b"x" * (1 << 20) for _ in range(119 - own_kibibytes // 1024)]

pathlib.Path("/tmp/ready").touch()
time.sleep(3600)
