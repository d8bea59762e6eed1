"""A loop of uvloop's whose logins call a blocking client: with "ill" on the loop, and otherwise in a thread.

The first argument says what starts the loop. aiohttp drives it by itself, with no frame of asyncio's.
"""

import asyncio
import sys
import time

import uvloop


def look_up_user():
    time.sleep(0.3)


async def serve():
    print("ready", flush=True)
    while True:
        if sys.argv[2:] == ["ill"]:
            look_up_user()
        else:
            await asyncio.to_thread(look_up_user)
        await asyncio.sleep(0.3)


if sys.argv[1] == "aiohttp":
    from aiohttp import web

    async def start(app):
        app["logins"] = asyncio.create_task(serve())

    app = web.Application()
    app.on_startup.append(start)
    web.run_app(app, host="127.0.0.1", port=0, loop=uvloop.new_event_loop())
else:
    uvloop.run(serve())
