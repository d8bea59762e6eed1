"""A FastAPI app that keeps a part of each request in `app.state`, and a client that keeps it busy."""

import gc
import http.client
import json
import socket
import threading

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

KEPT_REQUESTS = 400

app = FastAPI()
app.state.seen = []


class Item(BaseModel):
    name: str
    description: str


@app.post("/items")
def create(items: list[Item]):
    if len(app.state.seen) < 100 * KEPT_REQUESTS:
        app.state.seen.extend(items)
    return len(items)


def request(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = json.dumps([{"name": f"item {index}", "description": "x" * 1000} for index in range(100)])
    for number in range(1 << 60):
        connection.request("POST", "/items", body, {"Content-Type": "application/json"})
        assert connection.getresponse().read() == b"100"
        if number == KEPT_REQUESTS // 4:
            print("ready", flush=True)
        if number % 20 == 0:
            gc.collect()


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
threading.Thread(target=request, args=[listener.getsockname()[1]], daemon=True).start()
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
