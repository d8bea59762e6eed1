// Makes each kind of call once, between two breakpoints.
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

#ifdef __x86_64__
#define BREAKPOINT __asm__ volatile("int3")
#define HANDLING(function) {.sa_handler = function}
#else
// The emulator stops by itself. It has no vDSO, so here is the vDSO's way back from a signal's handler.
#define BREAKPOINT
#define HANDLING(function) {.sa_handler = function, .sa_flags = 0x04000000, .sa_restorer = restorer}
void restorer(void);
__asm__("nop; restorer: mov x8, #139; svc #0");
#endif

static volatile long sink;

KEPT static void leaf(void *address) { sink += (long)address; }

// With both of these, the compiler must describe the frame by an expression that reads the stack.
KEPT static void realigned(int bytes) {
    _Alignas(64) char block[64];
    leaf(block);
    leaf(alloca(bytes));
    sink++;
}

KEPT static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

KEPT static void in_library(const char *text) {
    int numbers[] = {3, 1, 2};
    qsort(numbers, 3, sizeof *numbers, compare);
    char *copy = malloc(strlen(text) + 1);
    leaf(strcpy(copy, text));
    free(copy);
    struct timespec now;
    // The vDSO starts again if a tick falls within its read. The coarse clock's read is short enough to step through.
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

KEPT static void handler(int number) {
    realigned(number);
    sink++;
}

KEPT static void outer(void) {
    realigned(24);
    in_library("some text");
    kill(getpid(), SIGUSR1);
    sink++;
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction)HANDLING(handler), NULL);
    // Only `kill` is left for the loader to bind, which takes it a thousand instructions.
    in_library("");
    sink = getpid();
    BREAKPOINT;
    outer();
    BREAKPOINT;
    return 0;
}
