"""The module that makes what `roots.py` imports."""

import contextvars
import functools
import threading

from scale import floats, sized

STORE = sized("shop.STORE;list", floats())
LOCAL = threading.local()
CURRENT = contextvars.ContextVar("current")


class Registry:
    items = sized("shop.Registry.items;list", floats())

    class Inner:
        cache = sized("shop.Registry.Inner.cache;list", floats())

    @classmethod
    def count(cls):
        return len(cls.items) + len(cls.Inner.cache)


def remember(item, seen=None):
    seen.append(item)


remember.__defaults__ = (sized("shop.remember;function;.__defaults__;tuple;list", floats()),)


def decorated(function):
    @functools.wraps(function)
    def wrapper():
        return function()

    return wrapper


class Holder:
    pass


HOLDER = Holder()


@decorated
def fill():
    """The only code that names this attribute is behind a decorator."""
    HOLDER.behind_decorator = sized("shop.HOLDER;Holder;.behind_decorator;list", floats())
