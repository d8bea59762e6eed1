"""Parks tasks in every way that asyncio has, and prints each one's chain as Python itself sees it.

With the argument "uvloop" the loops are uvloop's. With "python" asyncio does without its module in C.
"""

import sys

if "python" in sys.argv:
    sys.modules["_asyncio"] = None

import asyncio
import contextlib
import gc
import json
import threading
import types

LOOP_IS_BLOCKED = threading.Event()
tasks = []
method_names = {}


class Reply(asyncio.Future):
    pass


class Job(asyncio.Task):
    pass


class Delegating:
    def __await__(self):
        yield from sleep().__await__()


class Yielding:
    """Its `yield` is no `yield from`, although a generator is on top of its stack."""

    def __await__(self):
        for future in sleep().__await__():  # noqa: UP028
            yield future


class Iterating:
    def __await__(self):
        self.steps = sleep().__await__()
        return self

    def __next__(self):
        return next(self.steps)


@types.coroutine
def legacy():
    yield from sleep()


async def sleep():
    await asyncio.sleep(3600)


async def wait_on(awaitable):
    await awaitable


async def acquire(pool):
    async with pool:
        pass


async def rows():
    yield 1
    await sleep()


async def iterate():
    async for _ in rows():
        pass


async def take_next():
    stream = rows()
    await stream.__anext__()
    await (anext(stream, None) if sys.version_info >= (3, 10) else stream.__anext__())


@contextlib.asynccontextmanager
async def transaction(is_slow_to_begin):
    if is_slow_to_begin:
        await sleep()
    try:
        yield
    finally:
        await sleep()


async def transact(is_slow_to_begin, fails):
    async with transaction(is_slow_to_begin):
        if fails:
            raise ValueError


async def descend(depth):
    await (descend(depth - 1) if depth else sleep())


async def finish():
    pass


def start(awaitable, leaf="[awaiting Future]", factory=asyncio.ensure_future):
    tasks.append((factory(awaitable), leaf))
    return tasks[-1][0]


def park():
    loop = asyncio.get_running_loop()
    pool = asyncio.Semaphore(0)
    for _ in range(300):
        start(acquire(pool))
    for awaitable in [Delegating(), Yielding(), Iterating(), legacy()]:
        start(wait_on(awaitable))
    for coroutine in [iterate(), take_next(), transact(True, False), transact(False, False), transact(False, True)]:
        start(coroutine)
    start(descend(200))
    start(sleep(), factory=Job)
    start(wait_on(Reply()), "[awaiting Reply]")
    start(wait_on(asyncio.futures._PyFuture()))
    start(wait_on(start(sleep())), "[awaiting task sleep]")
    start(wait_on(start(sleep(), factory=asyncio.tasks._PyTask)), "[awaiting task sleep]")
    start(wait_on(asyncio.gather(start(sleep()))), "[awaiting _GatheringFuture]")
    start(finish())
    start(finish(), factory=asyncio.tasks._PyTask)
    start(sleep()).cancel()
    if sys.version_info >= (3, 12):
        start(sleep(), factory=lambda it: asyncio.Task(it, loop=loop, eager_start=True))
        start(finish(), factory=lambda it: asyncio.Task(it, loop=loop, eager_start=True))


def name_of(code):
    """Before 3.11, only a method's function has its class."""
    if hasattr(code, "co_qualname") or code.co_varnames[:1] != ("self",):
        return getattr(code, "co_qualname", code.co_name)
    if code not in method_names:
        method_names[code] = next(it.__qualname__ for it in gc.get_referrers(code) if hasattr(it, "__code__"))
    return method_names[code]


def describe(frame):
    code = frame.f_code
    return [name_of(code), code.co_filename, frame.f_lineno]


def chain_of(awaitable):
    chain = []
    while awaitable is not None and type(awaitable).__name__ != "FutureIter":
        prefix = next((it for it in ["cr", "gi", "ag"] if hasattr(awaitable, it + "_frame")), None)
        if prefix:
            chain.append(describe(getattr(awaitable, prefix + "_frame")))
            awaitable = getattr(awaitable, "gi_yieldfrom" if prefix == "gi" else prefix + "_await")
        elif type(awaitable).__module__ == "builtins":
            awaitable = gc.get_referents(awaitable)[0]
        else:
            return [*chain, [f"[inside {type(awaitable).__name__}]", "", 0]]
    return chain


def block():
    # On one line, the frame is the same before the read and during it.
    LOOP_IS_BLOCKED.set(), sys.stdin.readline()


async def blocker():
    block()


async def eager_blocker():
    await wait_on(blocker())


async def block_a_loop():
    future = asyncio.get_running_loop().create_future()
    start(wait_on(future), "[ready to run]")
    start(wait_on(asyncio.get_running_loop().create_future()))
    await asyncio.sleep(0)
    future.set_result(None)
    start(sleep(), "[not started]")
    if sys.version_info >= (3, 12):
        asyncio.Task(eager_blocker(), loop=asyncio.get_running_loop(), eager_start=True)
    await eager_blocker()


def frames_from(frame, thread):
    frames = [sys._current_frames()[thread.ident]]
    while frames[-1] is not frame:
        frames.append(frames[-1].f_back)
    return [describe(it) for it in reversed(frames)]


def main():
    if "uvloop" in sys.argv:
        import uvloop

        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    loops = {name: asyncio.new_event_loop() for name in ["first", "second", "blocked"]}
    threads = {name: threading.Thread(target=loop.run_forever, name=name, daemon=True) for name, loop in loops.items()}

    async def settle():
        park()
        for _ in range(5):
            await asyncio.sleep(0)

    for name, thread in threads.items():
        thread.start()
        if name != "blocked":
            asyncio.run_coroutine_threadsafe(settle(), loops[name]).result()
    asyncio.run_coroutine_threadsafe(block_a_loop(), loops["blocked"])
    LOOP_IS_BLOCKED.wait()
    while sys._current_frames()[threads["blocked"].ident].f_code is not block.__code__:
        threading.Event().wait(0.01)

    leaves = dict(tasks)
    chains = []
    for name, loop in loops.items():
        # Since 3.14, tasks that are written in Python have a function of their own.
        for task in asyncio.all_tasks(loop) | getattr(asyncio.tasks, "_py_all_tasks", asyncio.all_tasks)(loop):
            coroutine = task.get_coro()
            if coroutine.cr_running:
                chain, leaf = frames_from(coroutine.cr_frame, threads[name]), "[running]"
            else:
                chain, leaf = chain_of(coroutine), leaves[task]
            chains.append([name, [*chain, [leaf, "", 0]]])
    print(json.dumps(chains), flush=True)
    threading.Event().wait()


main()
