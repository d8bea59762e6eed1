"""A WSGI app that spends 10 ms of CPU on each request, in a function that is named after the app's mount point."""

import os
import time


def spin():
    due = time.thread_time() + 0.01
    while time.thread_time() < due:
        sum(range(5000))


def shop():
    spin()


def blog():
    spin()


def application(environ, start_response):
    globals()[environ["SCRIPT_NAME"].strip("/")]()
    body = str(os.getpid()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
