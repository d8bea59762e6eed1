"""Waits for a server in each way that a client may, and for a client as a server does. It prints the server's port."""

import select
import socket
import threading

server = socket.create_server(("127.0.0.1", 0))
address = server.getsockname()
client = socket.create_connection(address)
accepted, _ = server.accept()
other_server = socket.create_server(("127.0.0.1", 0))


def call_blocking():
    socket.create_connection(address).recv(1)


def call_with_timeout():
    socket.create_connection(address, timeout=3600).recv(1)


def call_by_select():
    select.select([socket.create_connection(address)], [], [])


def serve_client():
    accepted.recv(1)


def watch_both():
    select.select([socket.create_connection(address), other_server], [], [])


for work in [call_blocking, call_with_timeout, call_by_select, serve_client, watch_both]:
    threading.Thread(target=work).start()
print(address[1], flush=True)
