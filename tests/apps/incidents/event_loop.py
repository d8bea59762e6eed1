"""An asyncio server whose logins call a blocking client: with "ill" on the loop, and otherwise in a thread."""

import asyncio
import pathlib
import sys
import time


def look_up_user():
    time.sleep(0.3)


async def log_in():
    if sys.argv[1:] == ["ill"]:
        look_up_user()
    else:
        await asyncio.to_thread(look_up_user)


async def serve():
    pathlib.Path("/tmp/ready").touch()
    while True:
        await log_in()
        await asyncio.sleep(0.5)


asyncio.run(serve())
