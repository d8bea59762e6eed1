// A library whose own thread calls back into Python, and then works for just as long by itself.

#include <pthread.h>
#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *alternate(void *callback) {
    for (;;) {
        double began = cpu_seconds();
        ((void (*)(void))callback)();
        double due = 2 * cpu_seconds() - began;
        while (cpu_seconds() < due) {
            for (volatile int count = 0; count < 5000; count++) {}
        }
    }
    return NULL;
}

void start(void *callback) {
    pthread_t thread;
    pthread_create(&thread, NULL, alternate, callback);
}
