// Runs a program to its first breakpoint. Each line of input then runs it on: "s" by one instruction, and "c" to the
// next breakpoint. It prints the program's pid, and at each stop its registers in perf's order.
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

// Passes the program's own signals on. Returns whether it is still there.
static int resume(pid_t pid, int request) {
    int status;
    long pending = 0;
    do {
        ptrace(request, pid, 0, pending);
        if (waitpid(pid, &status, 0) < 0 || !WIFSTOPPED(status)) return 0;
        pending = WSTOPSIG(status);
    } while (pending != SIGTRAP);
    return 1;
}

int main(int count, char **arguments) {
    if (count < 2) return 2;
    pid_t pid = fork();
    if (pid == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(arguments[1], arguments + 1);
        return 1;
    }
    waitpid(pid, NULL, 0);
    ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_EXITKILL);
    printf("%d\n", pid);
    char line[8] = "c";
    do {
        if (!resume(pid, line[0] == 's' ? PTRACE_SINGLESTEP : PTRACE_CONT)) return 1;
        struct user_regs_struct r;
        ptrace(PTRACE_GETREGS, pid, 0, &r);
        unsigned long long values[] = {r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip,
                                       r.r8,  r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15};
        for (size_t index = 0; index < sizeof values / sizeof *values; index++) printf("%llu ", values[index]);
        printf("\n");
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 0;
}
