"""Waits in the way that its argument names. Each function that begins with "only" leaves nothing off its stack."""

import sys
import time


def wait():
    print("ready", flush=True)
    time.sleep(3600)


def only_imports():
    import asyncio  # noqa: F401

    wait()


def only_finished_tasks():
    import asyncio

    async def finish():
        return await asyncio.gather(*[asyncio.ensure_future(current()) for _ in range(200)])

    async def current():
        return asyncio.current_task()

    _kept = asyncio.run(finish())
    wait()


def only_a_running_task():
    import asyncio

    async def block():
        wait()

    asyncio.run(block())


def only_imports_of_greenlets():
    import eventlet  # noqa: F401
    import gevent.monkey

    gevent.monkey.patch_socket()
    wait()


def tasks(depth=0):
    import asyncio

    async def descend(depth):
        if depth:
            return await descend(depth - 1)
        asyncio.get_running_loop().call_soon(lambda: print("ready", flush=True))
        await asyncio.sleep(3600)

    asyncio.run(descend(int(depth)))


def greenlets(library):
    library = __import__(library)
    library.spawn(library.sleep, 3600)
    library.sleep(0.01)
    library.spawn(print, "ready", flush=True)
    library.sleep(3600)


globals()[sys.argv[1]](*sys.argv[2:])
