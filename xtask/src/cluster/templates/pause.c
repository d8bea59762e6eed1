/* PID 1 of a pod that shares its process namespace. */
#include <signal.h>
#include <stddef.h>

int main(void) {
    /* Has the kernel reap the pod's orphans. */
    signal(SIGCHLD, SIG_IGN);

    sigset_t endings;
    int received;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    return sigwait(&endings, &received);
}
