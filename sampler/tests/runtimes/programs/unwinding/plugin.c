// A library that stops in a function of the name NAME.
static volatile int sink;

__attribute__((noipa)) static void hidden(void) { __asm__ volatile("int3"); }

__attribute__((noipa)) void NAME(void) {
    hidden();
    sink++;
}

void run(void) {
    NAME();
    sink++;
}
