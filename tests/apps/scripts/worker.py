"""An app that does as a test tells it. worker.rb says how, and has the same methods but deadlock."""

import os
import sys
import threading
import time

HOARD = []


def burn(seconds):
    due = time.process_time() + seconds
    while time.process_time() < due:
        count = 0
        while count < 5_000:
            count += 1


def spin_forever():
    while True:
        burn(0.01)
        time.sleep(0.005)


def serve(seconds):
    burn(seconds)


def last_words(seconds):
    burn(seconds)


def leak(mebibytes):
    for _ in range(int(mebibytes * 4)):
        HOARD.append(b"x" * (256 * 1024))
        burn(0.004)


def in_a_child(function, number):
    if os.fork() == 0:
        function(number)
        quit()
    os.wait()


def leak_in_a_child(mebibytes):
    in_a_child(leak, mebibytes)


def run_worker(seconds):
    time.sleep(1)
    serve(seconds)


def recycle_workers(count):
    for _ in range(int(count)):
        in_a_child(run_worker, 1)


def deadlock():
    accounts, ledger = threading.Lock(), threading.Lock()
    each_holds_one = threading.Barrier(2)

    def transfer():
        with accounts:
            each_holds_one.wait()
            ledger.acquire()

    def reconcile():
        with ledger:
            each_holds_one.wait()
            accounts.acquire()

    for target in (transfer, reconcile):
        threading.Thread(target=target, daemon=True).start()


def quit():
    os._exit(0)


def obey(order):
    name, *numbers = order.split()
    globals()[name](*map(float, numbers))
    print("done", time.process_time(), flush=True)


print("ready", flush=True)
for order in sys.argv[1:]:
    obey(order)
for order in sys.stdin:
    obey(order)
