// Spends CPU in shares that it measures itself. It begins and ends on a line of input each.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static atomic_int is_running = 1;
static long quarter_of_request;
static double spent[3];

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((noinline)) static void spin(long rounds) {
    for (volatile long count = 0; count < rounds; count++) {
    }
}

// Requests of one length would fall into step with the samples.
static long vary(long rounds) { return (long)((double)rounds * (0.5 + drand48())); }

__attribute__((noinline)) static void query(void) { spin(vary(3 * quarter_of_request)); }

__attribute__((noinline)) static void render(void) { spin(vary(quarter_of_request)); }

__attribute__((noinline)) static void idle(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

static void *repeat(void *mode) {
    void (*steps[])(void) = {query, render, idle};
    int count = strcmp(mode, "busy") == 0 ? 2 : 3;
    while (is_running) {
        for (int step = 0; step < count; step++) {
            double before = thread_seconds();
            steps[step]();
            spent[step] += thread_seconds() - before;
        }
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 2) {
        return 2;
    }
    // This also takes the CPU time that podspy waits for before it calls a process native code.
    long rounds = 0;
    for (; thread_seconds() < 0.06; rounds += 100000) {
        spin(100000);
    }
    double request_seconds = strcmp(arguments[1], "longer_requests") == 0 ? 0.003 : 0.001;
    quarter_of_request = (long)(request_seconds / 4 * (double)rounds / 0.06);

    setlinebuf(stdout);
    puts("ready");
    getchar();
    pthread_t worker;
    pthread_create(&worker, NULL, repeat, arguments[1]);
    getchar();
    is_running = 0;
    pthread_join(worker, NULL);
    printf("{\"spent\": {\"query\": %f, \"render\": %f, \"idle\": %f}, \"cpu\": {}}\n", spent[0], spent[1], spent[2]);
    getchar();
}
