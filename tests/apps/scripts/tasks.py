"""Has as many tasks wait for a connection as its argument says."""

import asyncio
import sys


async def acquire_connection(pool):
    await pool.get()


async def send_webhook(pool):
    await acquire_connection(pool)


async def serve():
    pool = asyncio.Queue()
    _tasks = [asyncio.create_task(send_webhook(pool)) for _ in range(int(sys.argv[1]))]
    await asyncio.sleep(0)
    print("ready", flush=True)
    await asyncio.sleep(3600)


asyncio.run(serve())
