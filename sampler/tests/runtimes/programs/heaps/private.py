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


class Field:
    def __get__(self, instance, owner):
        return self


def declared():
    """The body of this class is freed once it has run, as it is in an imported module."""
    scope = {"Field": Field, "__name__": __name__}
    exec("class Model:\n annotated_only: list\n described_only = Field()", scope)  # noqa: S102
    model = scope["Model"]()
    for name in [*type(model).__annotations__, "described_only"]:
        setattr(model, name, sized(f"__main__.MODEL;Model;.{name}", floats()))
    return model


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
MODEL = declared()
ROWS = [updated() for _ in range(1000)]
globals()[keys()[0]] = sized("__main__.[dynamic name]", floats())
VARIABLE = contextvars.ContextVar(keys()[1])
VARIABLE.set(floats())
threading.current_thread().name = keys()[2]
report_and_wait()
