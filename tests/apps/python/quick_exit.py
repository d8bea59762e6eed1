"""Settings for gunicorn, with which a worker skips the interpreter's clean-up as it exits."""

import os


def worker_exit(_server, worker):
    # The master calls this too, for a worker that has gone already.
    if worker.pid == os.getpid():
        os._exit(0)
