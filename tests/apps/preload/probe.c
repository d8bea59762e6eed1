// Shows, on a kernel with or without Yama, whether a process calls prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY).
//
// A seccomp filter turns that very call into SIGSYS. Under it the probe forks a child, or runs itself again.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)(value), 0, count)

static int trap_the_call(void) {
    struct sock_filter filter[] = {
        LOAD(nr),
        SKIP_UNLESS(SYS_prctl, 5),
        LOAD(args[0]),
        SKIP_UNLESS(PR_SET_PTRACER, 3),
        LOAD(args[1]),
        SKIP_UNLESS(PR_SET_PTRACER_ANY, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    struct rlimit no_core = {0, 0};
    return setrlimit(RLIMIT_CORE, &no_core) || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
           prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program);
}

static const char *outcome(pid_t child) {
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child) return "failed";
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS) return "called";
    return status == 0 ? "silent" : "failed";
}

int main(int count, char **arguments) {
    if (count > 1) return 0;

    // This child sets the filter after the fork, so only a call while the program loads is trapped.
    pid_t child = fork();
    if (child == 0) {
        if (trap_the_call() == 0) execl(arguments[0], arguments[0], "again", (char *)NULL);
        _exit(1);
    }
    const char *on_load = outcome(child);

    if (trap_the_call() != 0) return 1;
    child = fork();
    if (child == 0) _exit(0);
    printf("load: %s, fork: %s\n", on_load, outcome(child));
    return 0;
}
