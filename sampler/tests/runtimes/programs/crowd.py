"""Parks more threads than podspy lists. The newest of all then keeps the GIL busy."""

import sys
import threading

never = threading.Lock()
never.acquire()


def spin():
    print("ready", flush=True)
    while True:
        pass


threading.stack_size(128 * 1024)
for _ in range(4200):
    threading.Thread(target=never.acquire, name="parked", daemon=True).start()
threading.Thread(target=spin, name="newest", daemon=True).start()
sys.stdin.read()
