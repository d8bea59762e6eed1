// Parks three threads on a structure that is laid out as a GIL is, and a fourth on another condition variable.
// Prints each thread's id and then the structure's address, and ends with its input.

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    long header[4];
    pthread_cond_t condition;
    pthread_mutex_t mutex;
    pthread_cond_t switch_condition;
    pthread_mutex_t switch_mutex;
} gil;
static pthread_cond_t other;
static sem_t has_mutex;

static void *park(void *condition) {
    pthread_mutex_lock(&gil.mutex);
    printf("%d\n", gettid());
    sem_post(&has_mutex);
    for (;;) {
        pthread_cond_wait(condition, &gil.mutex);
    }
    return NULL;
}

int main(void) {
    pthread_cond_t *conditions[] = {&gil.condition, &gil.condition, &gil.switch_condition, &other};
    sem_init(&has_mutex, 0, 0);
    for (int index = 0; index < 4; index++) {
        pthread_t thread;
        pthread_create(&thread, NULL, park, conditions[index]);
        sem_wait(&has_mutex);
        // The thread gives up the mutex only by waiting.
        pthread_mutex_lock(&gil.mutex);
        pthread_mutex_unlock(&gil.mutex);
    }
    printf("%lu\n", (unsigned long)&gil);
    fflush(stdout);
    getchar();
    return 0;
}
