"""Defines, runs and frees code for ever, so that addresses are used again and again.

Within one stack every name has the same number, and each function has its own line.
"""

import itertools

SOURCE = """
def outer_{0}(): inner_{0}()
def inner_{0}(): sum(range(20_000))
"""

print("ready", flush=True)
for number in itertools.count(100_000):
    scope = {}
    exec(compile(SOURCE.format(number), f"generation_{number}.py", "exec"), scope)  # noqa: S102
    scope[f"outer_{number}"]()
    scope.clear()
