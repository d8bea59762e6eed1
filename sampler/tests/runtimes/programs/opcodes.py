"""Prints this Python's lines of `sampler/src/runtimes/python/callees/opcodes.txt`, from its own module `dis`."""

import collections
import dis
import opcode
import sys

MINOR = sys.version_info.minor
ENDS = "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE JUMP_FORWARD JUMP_ABSOLUTE JUMP_BACKWARD"
ENDS += " JUMP_BACKWARD_NO_INTERRUPT"
CALLS = "CALL CALL_KW CALL_FUNCTION CALL_FUNCTION_KW CALL_FUNCTION_EX CALL_METHOD"
LOCALS = "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW"
PAIRS = "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST_LOAD_FAST"
ROLES = {
    **dict.fromkeys(CALLS.split(), "call=1"),
    **dict.fromkeys(LOCALS.split(), "local"),
    **dict.fromkeys(PAIRS.split(), "second_local"),
    "PRECALL": "call=2",
    "EXTENDED_ARG": "extend",
    "LOAD_NAME": "name=0:0",
    "LOAD_GLOBAL": f"name={int(MINOR >= 11)}:0",
    "LOAD_ATTR": f"name={int(MINOR >= 12)}:1",
    "LOAD_METHOD": "name=0:1",
    "LOAD_SUPER_ATTR": "name=2:3",
    "LOAD_SPECIAL": "special",
    "BEGIN_FINALLY": "finally",
    "CALL_FINALLY": "finally",
}
# The compiler starts a generator at a depth of 1, which these make up for.
EFFECTS = {"RETURN_GENERATOR": 1, "GEN_START": 0}
# The first comes back at once, and the argument of the second only serves monitoring.
NO_JUMPS = ["CALL_FINALLY", "END_ASYNC_FOR"]
# These stand in for another instruction, which is kept elsewhere.
OPAQUE = ["INSTRUMENTED_LINE", "INSTRUMENTED_INSTRUCTION", "ENTER_EXECUTOR"]
NEVER_COMPILED = ["CACHE", "RESERVED", "TRACE_RECORD"]


def effect(name, argument, jump=False):
    number = dis.opmap[name]
    has_argument = number in dis.hasarg if MINOR >= 12 else number >= dis.HAVE_ARGUMENT
    return EFFECTS.get(name, dis.stack_effect(number, argument if has_argument else None, jump=jump))


def formula(name):
    """How the depth of the stack changes, as a function of the instruction's argument."""
    if name == "BUILD_SLICE":
        return [f"effect={effect(name, 2) + 2}", "times=-1"]
    base = effect(name, 0)
    terms = {"": lambda _: 0, "bytes": lambda it: (it & 255) + (it >> 8)}
    for k in (1, -1, -2):
        terms[f"times={k}"] = lambda it, k=k: k * it
        for mask in (1, 4, 15):
            terms[f"bits={mask}:{k}"] = lambda it, k=k, mask=mask: k * f"{it & mask:b}".count("1")
    fits = (word for word, term in terms.items() if all(effect(name, it) == base + term(it) for it in range(600)))
    return [f"effect={base}", next(fits)]


def behaviour(name):
    number = dis.opmap[name]
    words = [*formula(name), ROLES.get(name), name in ENDS.split() and "end"]
    caches = getattr(opcode, "_inline_cache_entries", {})
    caches = caches[number] if isinstance(caches, list) else caches.get(name)
    words.append(caches and f"caches={caches}")
    if number in dis.hasjabs + dis.hasjrel and name not in NO_JUMPS:
        way = "to" if number in dis.hasjabs else "back" if "BACKWARD" in name else "forward"
        words.append(f"{way}={effect(name, 0, jump=True)}")
    return " ".join(filter(None, words))


def main():
    bases = {form: base for base, forms in getattr(opcode, "_specializations", {}).items() for form in forms}
    numbers = collections.defaultdict(list)
    for name, number in sorted(getattr(dis, "_all_opmap", dis.opmap).items(), key=lambda item: item[1]):
        if number < 256 and name not in OPAQUE + NEVER_COMPILED:
            numbers[behaviour(bases.get(name, name).replace("INSTRUMENTED_", ""))].append(number)
    for words in sorted(numbers):
        print(f"3.{MINOR} {words} |", *numbers[words])


main()
