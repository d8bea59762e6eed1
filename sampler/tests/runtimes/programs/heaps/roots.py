"""Each kind of root, and objects that have several names."""

import asyncio
import atexit
import sys
import threading

import front
import shop
from scale import floats, report_and_wait, sized
from shop import STORE as ALIAS

CACHE = sized("__main__.CACHE;dict", dict.fromkeys(floats(), 0.5))
# None of these holds the module's globals, or the class's attributes.
NEIGHBOURS = [front, shop, shop.Registry, shop.Registry(), shop.remember, vars(shop), *floats(100)]
SHARDS = [None] * 64
SHARDS[60] = sized("__main__.SHARDS;list;list", floats())
TASKS = set()
ready = threading.Barrier(3)


def named(name):
    """Only since 3.11 does a function's code know where it was defined."""
    return name if sys.version_info >= (3, 11) else name.rsplit(".")[-1]


class Worker:
    def work(self, borrowed):
        shop.LOCAL.rows = sized("shop.LOCAL;_thread._local;.rows;list", floats())
        shop.CURRENT.set(sized(f"shop.CURRENT;{type_name(shop.CURRENT)};list", floats()))
        batch = sized(f"batch in {named('Worker.work')};list", floats())
        for _ in sized(f"[unnamed] in {named('Worker.work')}", floats()):
            park(batch)


def type_name(value):
    return repr(type(value)).split("'")[1]


def park(_):
    ready.wait()
    threading.Event().wait()


async def consume():
    frame = "" if sys.version_info >= (3, 11) else ".cr_frame;frame;"
    task = "_asyncio.Task" if "_asyncio" in sys.modules else "Task;._coro"
    backlog = sized(f"__main__.TASKS;set;{task};coroutine;{frame}backlog in consume;list", floats())
    await asyncio.Event().wait()
    return backlog


async def serve():
    TASKS.add(asyncio.ensure_future(consume()))
    await asyncio.sleep(0)
    park(None)


def make_counter():
    counts = sized(f"__main__.count;function;counts in {named('make_counter.<locals>.counter')};cell;list", floats())

    def counter():
        return counts

    return counter


def make_class():
    class Row:
        pass

    return Row


CLASSES = [make_class() for _ in range(100)]
count = make_counter()
shop.fill()
atexit.register(len, sized("[atexit]", floats(40_000)))
threading.Thread(target=lambda: Worker().work(ALIAS), daemon=True).start()
threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
ready.wait()
report_and_wait()
