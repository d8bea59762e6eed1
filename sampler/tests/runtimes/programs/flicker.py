"""Calls and returns far faster than a stack can be copied. Each function calls only those of its own letter."""


def a1():
    a2()


def a2():
    a3()


def a3():
    return 1


def b1():
    b2()


def b2():
    return 2


def c1():
    try:
        c2()
    except KeyError:
        pass


def c2():
    raise KeyError


def d1():
    sum(d2())


def d2():
    for _ in range(4):
        yield d3()


def d3():
    return 4


def e1():
    max(range(4), key=e2)


def e2(number):
    return number


def run():
    while True:
        a1()
        b1()
        c1()
        d1()
        b1()
        e1()


print("ready", flush=True)
run()
