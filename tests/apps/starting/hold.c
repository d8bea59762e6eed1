// As LD_PRELOAD, this holds Ruby or Python before its `main`, until it gets a line of input.
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void hold(void) {
    const char *name = program_invocation_short_name;
    if (strcmp(name, "ruby") != 0 && strcmp(name, "python") != 0) return;
    char newline;
    if (read(STDIN_FILENO, &newline, 1) != 1) _exit(1);
}
