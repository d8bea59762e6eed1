"""Two threads each need two locks, and with "ill" take them in opposite orders. An idle pool stands by."""

import concurrent.futures
import pathlib
import sys
import threading
import time

IS_ILL = sys.argv[1:] == ["ill"]
accounts, ledger = threading.Lock(), threading.Lock()
both_hold_one = threading.Barrier(2 if IS_ILL else 1, action=pathlib.Path("/tmp/ready").touch)


def transfer():
    while True:
        with accounts:
            both_hold_one.wait()
            with ledger:
                time.sleep(0.05)
        time.sleep(0.2)


def reconcile():
    first, second = (ledger, accounts) if IS_ILL else (accounts, ledger)
    while True:
        with first:
            both_hold_one.wait()
            with second:
                time.sleep(0.05)
        time.sleep(0.2)


pool = concurrent.futures.ThreadPoolExecutor(3)
list(pool.map(time.sleep, [0.05] * 3))
threads = [threading.Thread(target=work) for work in (transfer, reconcile)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
