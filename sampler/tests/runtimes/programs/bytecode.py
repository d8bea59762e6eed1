"""Prints the bytecode of some modules of the standard library, and the names by which their source calls."""

import ast
import json
import pathlib
import types

MODULES = "argparse asyncio/base_events asyncio/tasks contextlib dataclasses logging/__init__ subprocess threading"


def codes_in(code):
    yield [list(code.co_code), list(getattr(code, "co_exceptiontable", b"")), code.co_names, code.co_stacksize]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def describe(module):
    tree = ast.parse((pathlib.Path(ast.__file__).parent / f"{module}.py").read_bytes())
    callees = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    attributes = {callee.attr for callee in callees if isinstance(callee, ast.Attribute)}
    implicit = [decorator for node in ast.walk(tree) for decorator in getattr(node, "decorator_list", [])]
    # Before 3.9, an `assert` calls its error by name.
    others = {"AssertionError"} | {getattr(callee, "attr", getattr(callee, "id", "")) for callee in callees + implicit}
    return [module, sorted(attributes), sorted(others), list(codes_in(compile(tree, module, "exec")))]


print(json.dumps([describe(module) for module in MODULES.split()]))
