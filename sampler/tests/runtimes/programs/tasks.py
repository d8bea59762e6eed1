"""Runs a hundred tasks, each of which works for some tens of microseconds beneath nine coroutines and then yields."""

import asyncio


def work():
    count = 0
    while count < 3000:
        count += 1


async def layer(depth):
    if depth:
        await layer(depth - 1)
    else:
        work()
        await asyncio.sleep(0)


async def task():
    while True:
        await layer(8)


async def main():
    print("ready", flush=True)
    await asyncio.gather(*[task() for _ in range(100)])


asyncio.run(main())
