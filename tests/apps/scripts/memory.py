"""Uses memory in one of three ways: `memory.py leak`, `fill` or `churn`."""

import pathlib
import sys
import tempfile
import time

MEBIBYTE = 1 << 20
WARM_UP_SECONDS = 60


def take(mebibytes):
    return b"x" * (mebibytes * MEBIBYTE)


def leak():
    """Starts at half of 512 MiB, and once it has warmed up takes 4 MiB a second until it is at four fifths."""
    hoard = [take(256)]
    time.sleep(WARM_UP_SECONDS)
    print("leaking", flush=True)
    for _ in range(150):
        hoard.append(take(1))
        time.sleep(0.25)
    time.sleep(3600)


def fill():
    """Stays at 95% of 128 MiB."""
    status = pathlib.Path("/proc/self/status").read_text()
    own_kibibytes = int(status.split("RssAnon:")[1].split()[0])
    hoard = take(121 - own_kibibytes // 1024)
    time.sleep(3600)
    return hoard


def churn():
    """Swings between a half and three quarters of 128 MiB, and fills the rest with a file's cache."""
    with tempfile.TemporaryFile(dir="/var/tmp") as log:
        for _ in range(100):
            log.write(take(1))
        hoard = [take(60)]
        while True:
            hoard[1:] = [] if len(hoard) > 6 else [*hoard[1:], take(5)]
            time.sleep(0.25)


print("ready", flush=True)
{"leak": leak, "fill": fill, "churn": churn}[sys.argv[1]]()
