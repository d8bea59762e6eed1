"""Each kind of container and of instance, in a global of its own."""

import array
import builtins
import collections
import functools
import io
import queue
import sys
import types
import weakref

from scale import COUNT, floats, report_and_wait, sized, traced

MANY = 5 * COUNT


def by_size(name, value):
    return sized(f"__main__.{name}", value)


def by_trace(name, make):
    return traced(f"__main__.{name}", make)


def with_holes(container, remove):
    for key in list(container)[::3]:
        remove(container, key)
    return container


def rotated():
    recent = collections.deque(maxlen=4 * MANY)
    recent.extend(floats(4 * MANY + 1001))
    return recent


def with_utf8():
    texts = ["é" * 500 + str(index) for index in range(COUNT)]
    before = sys.getsizeof(texts[0])
    for text in texts:
        # C takes this argument as UTF-8, of which the string keeps a copy.
        "".encode(errors=text)
    assert sys.getsizeof(texts[0]) > 2 * before
    return texts


def written(stream, piece, is_read):
    for index in range(COUNT):
        stream.write(piece * 500 + piece * (index % 7))
    if is_read:
        stream.seek(0)
        stream.read(1)
    return stream


def queued():
    waiting = queue.SimpleQueue()
    for item in floats(MANY):
        waiting.put(item)
    return waiting


def cached(maxsize):
    @functools.lru_cache(maxsize)
    def half(number):
        return number / 2

    for number in floats(MANY):
        half(number)
    return half


class Order:
    def __init__(self, total):
        self.total = total
        self.lines = [total + 1]


class Slotted:
    __slots__ = ("total", "unset")

    def __init__(self, total):
        self.total = total


class Mixed(Slotted):
    def __init__(self, total):
        super().__init__(total)
        self.tax = total + 1


class SelfDict(dict):
    def __init__(self, total):
        super().__init__(total=total)
        self.__dict__ = self


def with_dict(order):
    vars(order)
    return order


def outgrown(order):
    """An instance with more attributes than its class has room for gets a table of its own."""
    vars(order).update((sys.intern(f"extra{index}"), None) for index in range(40))
    return order


def derived(base, content):
    class Derived(base):
        pass

    def make(total):
        instance = Derived(content(total))
        instance.total = total
        return instance

    return lambda: [make(total) for total in floats()]


def closure(rows):
    return lambda: rows


def producer(rows):
    yield from rows


def started(generator):
    next(generator)
    return generator


def failure(rows):
    try:
        raise ValueError
    except ValueError as error:
        return error


def failures():
    # A frame keeps its caller, which must not hold the others.
    return list(map(failure, (floats(100) for _ in range(COUNT // 4))))


LIST = by_size("LIST", floats(MANY))
TUPLE = by_size("TUPLE", tuple(floats(MANY)))
DICT = by_size("DICT", with_holes(dict(zip(floats(MANY), floats(MANY))), dict.pop))
DICT_OF_NAMES = by_size("DICT_OF_NAMES", {f"key{index}": index + 0.5 for index in range(MANY)})
SMALL_DICTS = by_size("SMALL_DICTS", [{total: []} for total in floats()] + [{} for _ in range(COUNT)])
SET = by_size("SET", with_holes(set(floats(MANY)), set.remove))
FROZENSETS = by_size("FROZENSETS", [frozenset([total]) for total in floats()])
DEQUE = by_size("DEQUE", rotated())
DEQUES = by_size("DEQUES", [collections.deque(floats(index % 100)) for index in range(500)])
ORDERED = by_size("ORDERED", collections.OrderedDict(zip(floats(MANY), floats(MANY))))
DEFAULTS = by_size("DEFAULTS", collections.defaultdict(list, {total: [] for total in floats()}))
FROZEN = by_size("FROZEN", getattr(builtins, "frozendict", dict)(zip(floats(), floats())))
STRINGS = by_size("STRINGS", [letter * 9 + str(index) for letter in "aé€😀" for index in range(COUNT)])
BYTES = by_size("BYTES", [b"%9d" % index for index in range(COUNT)] + [b"x" * (1 << 16)])
BYTEARRAYS = by_size("BYTEARRAYS", [bytearray(index % 100 + 1) for index in range(COUNT)])
INTEGERS = by_size("INTEGERS", [(-7) ** (index % 90 + 9) + index for index in range(COUNT)])
ARRAYS = by_size("ARRAYS", [array.array(code, range(100)) for code in "bhiqd" * 100])
VIEWS = by_size("VIEWS", [memoryview(b"%99d" % index)[1:] for index in range(COUNT)])
UTF8 = by_size("UTF8", with_utf8())

BYTES_IO = by_trace("BYTES_IO", lambda: written(io.BytesIO(), b"x", is_read=False))
WRITTEN_IO = by_trace("WRITTEN_IO", lambda: written(io.StringIO(), "x", is_read=False))
READ_IO = by_trace("READ_IO", lambda: written(io.StringIO(), "x", is_read=True))
QUEUE = by_trace("QUEUE", queued)
BOUNDED = by_trace("BOUNDED", lambda: cached(MANY))
UNBOUNDED = by_trace("UNBOUNDED", lambda: cached(None))
ORDERS = by_trace("ORDERS", lambda: [Order(total) for total in floats(MANY)])
WITH_DICTS = by_trace("WITH_DICTS", lambda: [with_dict(Order(total)) for total in floats()])
OUTGROWN = by_trace("OUTGROWN", lambda: [outgrown(Order(total)) for total in floats()])
SLOTTED = by_trace("SLOTTED", lambda: [Slotted(total) for total in floats(MANY)])
MIXED = by_trace("MIXED", lambda: [Mixed(total) for total in floats(MANY)])
SELF_DICTS = by_trace("SELF_DICTS", lambda: [SelfDict(total) for total in floats()])
NAMESPACES = by_trace("NAMESPACES", lambda: [types.SimpleNamespace(total=total) for total in floats()])
OF_LIST = by_trace("OF_LIST", derived(list, lambda total: [total + 1]))
OF_DICT = by_trace("OF_DICT", derived(dict, lambda total: {total + 1: None}))
OF_TUPLE = by_trace("OF_TUPLE", derived(tuple, lambda total: floats(40)))
OF_STR = by_trace("OF_STR", derived(str, lambda total: f"{total:99}"))
CLOSURES = by_trace("CLOSURES", lambda: [closure(total) for total in floats()])
METHODS = by_trace("METHODS", lambda: [Slotted(total).__init__ for total in floats(MANY)])
PARTIALS = by_trace("PARTIALS", lambda: [functools.partial(print, total, end=total + 1) for total in floats()])
GENERATORS = by_trace("GENERATORS", lambda: [started(producer(floats(10))) for _ in range(COUNT)])
FAILURES = by_trace("FAILURES", failures)

# The weak references are nearer to a root than the strong one is.
STRONG = [({"order": Order(0.5)},)]
STRONG[0][0]["order"].lines = sized("__main__.STRONG;list;tuple;dict;Order;.lines", floats())
WEAK = [make(STRONG[0][0]["order"]) for make in (weakref.ref, weakref.proxy)] + floats(100)

report_and_wait()
