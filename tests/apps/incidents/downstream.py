"""Checks out carts against a tax service, which with "ill" takes 800 ms to answer.

The service runs in this process too, and spends the rest of its time waiting for its client.
"""

import http.client
import http.server
import pathlib
import sys
import threading
import time

ADDRESS = ("127.0.0.1", 9001)


class TaxService(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(0.8 if sys.argv[1:] == ["ill"] else 0.02)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def fetch_tax(connection):
    connection.request("GET", "/")
    connection.getresponse().read()


def check_out():
    connection = http.client.HTTPConnection(*ADDRESS)
    while True:
        fetch_tax(connection)
        pathlib.Path("/tmp/ready").touch()
        time.sleep(0.4)


server = http.server.ThreadingHTTPServer(ADDRESS, TaxService)
threading.Thread(target=check_out).start()
server.serve_forever()
