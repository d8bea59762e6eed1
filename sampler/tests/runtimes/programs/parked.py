"""Parks a thread in each kind of frame, and prints the stacks that Python itself gives for them."""

import asyncio
import functools
import gc
import json
import sys
import threading
import time
import traceback

never = threading.Lock()
never.acquire()
arrived = threading.Semaphore(0)
names = {}


def park():
    arrived.release()
    never.acquire()


class Cart:
    def __init__(self, is_parked=False):
        if is_parked:
            park()

    def größe(self):
        def 计算():
            return [park() for _ in range(1)]

        return 计算()

    @property
    def total(self):
        return sorted([1], key=lambda _: self.größe())


def logged(method):
    @functools.wraps(method)
    def total(self):
        return method(self)

    return total


class Order:
    @logged
    def total(self):
        return self.__check()

    def __check(self):
        return Cart().total


class RushOrder(Order):
    @classmethod
    def place(cls):
        return cls().total()

    @functools.lru_cache(None)  # noqa: B019
    def total(self):
        return super().total()


def numbers():
    yield 1
    yield park()


def delegate():
    yield from numbers()


def generators():
    for _ in (number for number in delegate()):
        sum(delegate())


async def fetch():
    await asyncio.sleep(0)
    park()


async def stream():
    yield await fetch()


async def handle():
    async for _ in stream():
        pass


def handler():
    try:
        raise ValueError
    except ValueError:
        print(
            "this call spans lines",
            park(),
        )


def constructor():
    # The interpreter specialises a call that it has made often, and then adds a frame of its own.
    for turn in range(200):
        Cart(turn == 199)


class Finalised:
    def __del__(self):
        park()


def finaliser():
    def drop(_):
        return None

    drop(Finalised())


def far_lines():
    source = "def far():\n" + "    x = 1\n" * 300 + "\n" * 700 + "    for _ in (\n        1,\n    ):\n        park()\n"
    scope = {"park": park}
    exec(compile(source + "far()", "/generated/🐍.py", "exec"), scope)  # noqa: S102


def recurse(depth):
    # Every tenth call goes through C, and the whole needs several chunks of the data stack.
    if depth == 0:
        park()
    return list(map(recurse, [depth - 1])) if depth % 10 == 0 else recurse(depth - 1)


def renamed():
    vars(threading.current_thread())
    threading.current_thread().name = "renamed, with a __dict__"
    park()


def name_of(code):
    """Before 3.11 only a method's function has its class. A wrapper that has taken another's name is no method."""
    if hasattr(code, "co_qualname"):
        return code.co_qualname
    if code not in names:
        is_method = code.co_argcount and code.co_varnames[0] in ("self", "cls")
        functions = [it for it in gc.get_referrers(code) if hasattr(it, "__code__")] if is_method else []
        names[code] = next((it.__qualname__ for it in functions if not hasattr(it, "__wrapped__")), code.co_name)
    return names[code]


def stack_of(thread):
    frames = traceback.walk_stack(sys._current_frames()[thread.ident])
    codes = [(frame.f_code, line) for frame, line in frames]
    return [(name_of(code), code.co_filename, line) for code, line in reversed(codes)]


TARGETS = {
    "méthodes, and a name that is longer than the kernel's 15 bytes": lambda: Cart().total,
    "classes": RushOrder.place,
    "generators": generators,
    "coroutines": lambda: asyncio.run(handle()),
    "handler": handler,
    "constructor": constructor,
    "finaliser": finaliser,
    "far lines": far_lines,
    "recursion": lambda: recurse(500),
    "to be renamed": renamed,
}

threads = [threading.Thread(target=target, name=name, daemon=True) for name, target in TARGETS.items()]
for thread in threads:
    thread.start()
    arrived.acquire()
    while stack_of(thread)[-1][::2] != ("park", park.__code__.co_firstlineno + 2):
        time.sleep(0.001)
print(json.dumps({thread.name: stack_of(thread) for thread in threads}), flush=True)
sys.stdin.read()
