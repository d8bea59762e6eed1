"""Data in each place where a walk finds names. Every piece of it has `secret` in it."""

import contextvars
import json
import threading
import types

from scale import floats, report_and_wait, sized


class Row:
    pass


class Settings:
    pass


def keys():
    return [f"secret_{index}" for index in range(50)]


def assign(target, path):
    for key, value in zip(keys(), sized(path, [floats(1000) for _ in keys()])):
        setattr(target, key, value)
    return target


def updated():
    row = Row()
    row.__dict__.update(json.loads('{"secret_column": "secret value"}'))
    return row


MAP = {key: [key.upper(), *floats(100)] for key in keys()}
ROW = assign(Row(), "__main__.ROW;Row;[dynamic name]")
NAMESPACE = assign(types.SimpleNamespace(), "__main__.NAMESPACE;types.SimpleNamespace;[dynamic name]")
LOCAL = assign(threading.local(), "__main__.LOCAL;_thread._local;[dynamic name]")
assign(Settings, "__main__.Settings.[dynamic name]")
ROWS = [updated() for _ in range(1000)]
globals()[keys()[0]] = sized("__main__.[dynamic name]", floats())
VARIABLE = contextvars.ContextVar(keys()[1])
VARIABLE.set(floats())
threading.current_thread().name = keys()[2]
report_and_wait()
