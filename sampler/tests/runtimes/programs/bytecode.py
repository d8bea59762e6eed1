"""Prints the bytecode of some modules of the standard library, and the names by which their source calls."""

import ast
import json
import pathlib
import re
import types

MODULES = "argparse asyncio/base_events asyncio/tasks logging/__init__ shutil subprocess threading"


def codes_in(code):
    # The compiler puts the class in front of a private name.
    names = [re.sub(r"^_[A-Z][A-Za-z0-9]*(?=__)", "", name) for name in code.co_names]
    yield [list(code.co_code), list(getattr(code, "co_exceptiontable", b"")), names, code.co_stacksize]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def describe(module):
    tree = ast.parse((pathlib.Path(ast.__file__).parent / f"{module}.py").read_bytes())
    callees = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    attributes = {callee.attr for callee in callees if isinstance(callee, ast.Attribute)}
    implicit = [decorator for node in ast.walk(tree) for decorator in getattr(node, "decorator_list", [])]
    # A callee such as `table[key]` or `a or b` is put down to a name in it.
    computed = [callee for callee in callees if isinstance(callee, (ast.Subscript, ast.BoolOp, ast.IfExp))]
    # So is the call that ends a `with`, starts a comprehension or fails an `assert`.
    parts = {ast.withitem: "context_expr", ast.comprehension: "iter", ast.Assert: "msg"}
    computed += filter(None, [getattr(node, parts[type(node)]) for node in ast.walk(tree) if type(node) in parts])
    # The end of a `with` may also lie just behind a `return`.
    implicit += [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    implicit += [part for callee in computed for part in ast.walk(callee)]
    # Before 3.9, an `assert` calls its error by name.
    others = {"AssertionError"} | {getattr(callee, "attr", getattr(callee, "id", "")) for callee in callees + implicit}
    return [module, sorted(attributes), sorted(others), list(codes_in(compile(tree, module, "exec")))]


print(json.dumps([describe(module) for module in MODULES.split()]))
