"""A second interpreter, whose `__main__` has a global of the same name as the first one's."""

import sys

from scale import floats, report_and_wait, sized, weights

if sys.version_info >= (3, 13):
    import _interpreters as interpreters
else:
    import _xxsubinterpreters as interpreters

SOURCE = """
CACHE = [index + 0.5 for index in range(30_000)]
class Registry:
    items = [index + 0.5 for index in range(30_000)]
    def count(self):
        return len(self.items)
"""

CACHE = sized("__main__.CACHE", floats())
second = interpreters.create()
assert interpreters.run_string(second, SOURCE) is None
sized("__main__.CACHE (subinterpreter)", floats(30_000))
# Before 3.12, all interpreters have one list of classes.
suffix = " (subinterpreter)" if sys.version_info >= (3, 12) else ""
weights[f"__main__.Registry.items{suffix}"] = weights["__main__.CACHE (subinterpreter)"]
report_and_wait()
