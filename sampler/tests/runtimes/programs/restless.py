"""Runs tasks that never rest, among 100 that never move. Each function awaits only the next of its own colour.

The colours' coroutines have one size, so each takes the memory of the one before.
"""

import asyncio
import time


async def red_inner():
    await asyncio.sleep(0)


async def blue_inner():
    await asyncio.sleep(0)


async def red():
    await red_inner()


async def blue():
    await blue_inner()


async def alternate():
    while True:
        await red()
        await blue()


async def spawn():
    while True:
        await asyncio.gather(red(), blue(), red(), blue())


async def stall():
    """Stops the loop now and then. A reader on another CPU would otherwise hardly ever find a task still."""
    while True:
        for _ in range(50):
            await asyncio.sleep(0)
        time.sleep(0.0003)  # noqa: ASYNC251


async def rest():
    await asyncio.sleep(3600)


async def main():
    tasks = [asyncio.ensure_future(stall())]
    for number in range(100):
        tasks.append(asyncio.ensure_future(rest()))
        if number % 50 == 0:
            tasks.extend(map(asyncio.ensure_future, [alternate(), spawn()]))
    await asyncio.sleep(0)
    print("ready", flush=True)
    await asyncio.sleep(3600)


asyncio.run(main())
