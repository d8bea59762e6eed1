// A program in C that does one kind of work for ever. Its argument says which, and it prints "ready" first.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline)) static
#define MILLISECOND 1000000L

static char buffer[1 << 20];
static int there[2], back[2];

static long thread_nanos(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static pthread_t start(void *(*run)(void *)) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, NULL) == 0, "pthread_create");
    return thread;
}

FRAME void compute_until(long nanos) {
    while (thread_nanos() < nanos) {
        for (volatile int count = 0; count < 30000; count++) {
        }
    }
}

FRAME void read_zeros_until(int zeros, long nanos) {
    while (thread_nanos() < nanos) {
        require(read(zeros, buffer, sizeof buffer) == sizeof buffer, "read");
    }
}

// The secret is on the stack in every sample, and nowhere in the program's file.
FRAME void *spin_forever(void *unused) {
    volatile char secret[64] = {0};
    const char *value = getenv("SECRET");
    for (size_t index = 0; value && value[index] && index < sizeof secret; index++) {
        secret[index] = value[index];
    }
    while (!secret[sizeof secret - 1]) {
        compute_until(thread_nanos() + MILLISECOND);
    }
    return unused;
}

// Half of each round of 2 ms is in the kernel. The rounds never drift, so a fixed period would stay in step with them.
static void alternate(void) {
    int zeros = open("/dev/zero", O_RDONLY);
    for (long began = thread_nanos();; began += 2 * MILLISECOND) {
        compute_until(began + MILLISECOND);
        read_zeros_until(zeros, began + 2 * MILLISECOND);
    }
}

FRAME void *brief_job(void *unused) {
    compute_until(MILLISECOND / 2);
    return unused;
}

FRAME void *long_job(void *unused) {
    compute_until(100 * MILLISECOND);
    return unused;
}

// Half of the CPU time goes to threads that end before they can be sampled.
static void churn(void) {
    for (;;) {
        for (int job = 0; job < 200; job++) {
            pthread_join(start(brief_job), NULL);
        }
        pthread_join(start(long_job), NULL);
    }
}

static void *echo(void *unused) {
    char byte;
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {
    }
    return unused;
}

// Both threads keep to one CPU, so that each switch is quick however busy the other CPUs are.
static void ping_pong(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0 && pipe(there) == 0 && pipe(back) == 0, "pipe");
    start(echo);
    char byte = 0;
    while (write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1) {
        for (volatile int count = 0; count < 5000; count++) {
        }
    }
}

static void *drain(void *unused) {
    static char sink[1 << 16];
    while (read(there[0], sink, sizeof sink) > 0) {
    }
    return unused;
}

// A signal or a stop would cut each of these calls short, and the program would exit.
static void make_fragile_calls(void) {
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, there) == 0, "socketpair");
    start(drain);
    int poller = epoll_create1(0);
    for (struct epoll_event event;;) {
        require(write(there[1], buffer, sizeof buffer) == sizeof buffer, "a short write");
        require(getrandom(buffer, sizeof buffer, 0) == sizeof buffer, "a short read");
        require(epoll_wait(poller, &event, 1, 1) == 0, "an interrupted wait");
    }
}

int main(int count, char **arguments) {
    const char *work = count > 1 ? arguments[1] : "idle";
    puts("ready");
    fflush(stdout);
    if (strcmp(work, "spin") == 0) {
        for (int threads = count > 2 ? atoi(arguments[2]) : 1; threads > 1; threads--) {
            start(spin_forever);
        }
        pthread_setname_np(pthread_self(), "spinner");
        spin_forever(NULL);
    } else if (strcmp(work, "alternate") == 0) {
        alternate();
    } else if (strcmp(work, "churn") == 0) {
        churn();
    } else if (strcmp(work, "ping-pong") == 0) {
        ping_pong();
    } else if (strcmp(work, "fragile") == 0) {
        make_fragile_calls();
    }
    pause();
}
