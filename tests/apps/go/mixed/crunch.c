//go:build cgo

void calledBack(void);

__attribute__((noinline)) static void spin(void) {
    for (volatile int count = 0; count < 200000; count++) {
    }
}

void crunch(void) {
    spin();
    calledBack();
    // A tail call would take this function off the stack.
    __asm__ volatile("");
}
