"""Parks a thread in each way of calling C. It prints, for each, the frames that its stack must end in.

Each function runs often before it parks, so that the interpreter has specialised its call.
"""

import collections
import functools
import io
import json
import os
import queue
import re
import select
import socket
import sys
import threading
import time
from time import sleep as _sleep
from time import sleep as nap

LONG = 3600
never = threading.Lock()
never.acquire()
empty, _writer = os.pipe()
near, far = socket.socketpair()


def park(wait):
    time.sleep(LONG if wait else 0)


def parking(wait):
    yield park(wait)


def function(wait):
    time.sleep(LONG if wait else 0)


def private_alias(wait):
    _sleep(LONG if wait else 0)


def local(wait, call=time.sleep):
    call(LONG if wait else 0)


def method(wait):
    never.acquire(wait)


def keywords(wait):
    never.acquire(blocking=wait)


def unpacked(wait, **options):
    never.acquire(*[wait], **options)


def inherited(wait):
    near.recv(int(wait))


def bound_inherited(wait):
    receive = near.recv
    receive(int(wait))


def nested(wait):
    for _ in range(1):
        with io.StringIO() as text:
            try:
                raise KeyError
            except KeyError:
                text.write(str(len(os.read(empty, 1 if wait else 0))))


def in_generator(wait):
    def steps():
        yield 1
        yield select.select([], [], [], LONG if wait else 0)

    for _ in steps():
        pass


def callback(wait):
    sorted([wait], key=park)


def method_callback(wait):
    [wait].sort(key=park)


def replacement(wait, pattern=re.compile("a")):
    pattern.sub(lambda _: park(wait), "a")


def constructor(wait):
    collections.deque(parking(wait))


def builtin_class(wait):
    list(parking(wait))


def class_method(wait):
    dict.fromkeys(parking(wait))


def simple_queue(wait, items=queue.SimpleQueue()):  # noqa: B008
    if not wait:
        items.put(1)
    items.get()


def context(wait):
    with never if wait else threading.Lock():
        pass


class Parker:
    def __init__(self, wait):
        park(wait)


def python_class(wait):
    Parker(wait)


def other_name(wait):
    nap(LONG if wait else 0)


def ignore_first(_, wait):
    park(wait)


# A partial keeps its one argument where the callee was.
lent = functools.partial(ignore_first, len)


def partial(wait):
    lent(wait)


def monitored(wait):
    sys.setprofile(lambda *_: None)
    time.sleep(LONG if wait else 0)


PARK = "park time.sleep"
ENDINGS = {
    function: "time.sleep",
    private_alias: "time.sleep",
    local: "time.sleep",
    method: "_thread.lock.acquire",
    keywords: "_thread.lock.acquire",
    unpacked: "_thread.lock.acquire",
    inherited: "_socket.socket.recv",
    bound_inherited: "_socket.socket.recv",
    nested: "posix.read",
    in_generator: "steps select.select",
    callback: f"sorted {PARK}",
    method_callback: f"list.sort {PARK}",
    replacement: f"re.Pattern.sub <lambda> {PARK}",
    constructor: f"collections.deque parking {PARK}",
    builtin_class: f"list parking {PARK}",
    class_method: f"dict.fromkeys parking {PARK}",
    simple_queue: "_queue.SimpleQueue.get",
    context: "_thread.lock.__enter__" if sys.version_info >= (3, 14) else "",
    python_class: f"__init__ {PARK}",
    other_name: "",
    partial: f"ignore_first {PARK}",
}
if sys.argv[1:] == ["monitored"]:
    ENDINGS = {monitored: "time.sleep"}


def run(case, warm):
    for _ in range(100):
        case(False)
    warm.set()
    case(True)


for case in ENDINGS:
    warm = threading.Event()
    threading.Thread(target=run, args=[case, warm], name=case.__name__, daemon=True).start()
    warm.wait()
print(json.dumps({case.__name__: ending for case, ending in ENDINGS.items()}), flush=True)
sys.stdin.read()
