"""What `containers.py` holds, but so little of each that a walk takes no time, and a thread that waits."""

import contextvars
import runpy
import threading

import scale

scale.COUNT = 20
LOCAL = threading.local()
LOCAL.rows = scale.floats()
VARIABLE = contextvars.ContextVar("rows")
VARIABLE.set(scale.floats())
threading.Thread(target=threading.Event().wait, daemon=True).start()
runpy.run_module("containers", run_name="__main__", alter_sys=True)
