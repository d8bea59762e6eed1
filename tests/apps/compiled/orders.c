// A compiled program that spends three quarters of its CPU in price_orders and the rest in pack_orders, 20 calls deep.
// Given an endless file, it spends as much again in the kernel, under read_orders.
// For each line of input it prints the time in seconds, and the rounds of work that it has done.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define DEPTH 20
#define ORDERS 20000

static atomic_ulong rounds;
static volatile uint64_t checksum;

__attribute__((noipa)) static uint64_t hash(uint64_t sum, int orders) {
    for (int order = 0; order < orders; order++) sum = (sum ^ order) * 1099511628211;
    return sum;
}

// Each of these has work left after its call, so that the compiler keeps its frame.
__attribute__((noipa)) static void price_orders(void) { checksum = hash(checksum, 3 * ORDERS); }

__attribute__((noipa)) static void pack_orders(void) { checksum = hash(checksum, ORDERS); }

__attribute__((noipa)) static void dispatch(int depth) {
    if (depth > 0) {
        dispatch(depth - 1);
    } else {
        price_orders();
        pack_orders();
    }
    checksum += depth;
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

// Reads until half of all the thread's CPU time has gone on that.
__attribute__((noipa)) static void read_orders(int file) {
    static char buffer[1 << 16];
    static double spent;
    double now = seconds(CLOCK_THREAD_CPUTIME_ID);
    while (spent < now / 2) {
        checksum += read(file, buffer, sizeof buffer);
        double before = now;
        now = seconds(CLOCK_THREAD_CPUTIME_ID);
        spent += now - before;
    }
}

static void *report_progress(void *unused) {
    for (int letter; (letter = getchar()) != EOF;) {
        if (letter != '\n') continue;
        printf("%f %lu\n", seconds(CLOCK_MONOTONIC), atomic_load(&rounds));
        fflush(stdout);
    }
    return unused;
}

int main(int count, char *arguments[]) {
    int file = count > 1 ? open(arguments[1], O_RDONLY) : -1;
    pthread_t reporter;
    if (pthread_create(&reporter, NULL, report_progress, NULL) != 0) return 1;
    for (;;) {
        dispatch(DEPTH);
        if (file >= 0) read_orders(file);
        atomic_fetch_add(&rounds, 1);
    }
}
