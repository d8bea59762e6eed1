// As LD_PRELOAD, this holds Python as it opens its standard streams, until it gets a line of input. By then it has
// its interpreter and its main thread, but does not yet call itself initialised.
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

int isatty(int descriptor) {
    (void)descriptor;
    static bool has_held;
    if (!has_held && strcmp(program_invocation_short_name, "python") == 0) {
        has_held = true;
        char newline;
        if (write(STDOUT_FILENO, "held\n", 5) != 5 || read(STDIN_FILENO, &newline, 1) != 1) _exit(1);
    }
    errno = ENOTTY;
    return 0;
}
