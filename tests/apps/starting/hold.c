// As LD_PRELOAD, this stops a process before its `main`, until it gets SIGCONT. Only Ruby and Python are held.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <string.h>

__attribute__((constructor)) static void hold(void) {
    const char *name = program_invocation_short_name;
    if (strcmp(name, "ruby") == 0 || strcmp(name, "python") == 0) raise(SIGSTOP);
}
