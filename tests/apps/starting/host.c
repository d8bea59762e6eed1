// host LIBRARY ARGUMENT...
//
// Embeds Ruby or Python, as a server with plug-ins does. It loads the library at the first line of input, and runs the
// interpreter with the arguments at the second. A Python that ends is set up afresh, at another address.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *library;

static void report_and_wait(const char *stage) {
    puts(stage);
    fflush(stdout);
    char newline;
    if (read(STDIN_FILENO, &newline, 1) != 1) exit(1);
}

static int run_ruby(int count, char **arguments) {
    void (*init_stack)(void *) = dlsym(library, "ruby_init_stack");
    void (*init)(void) = dlsym(library, "ruby_init");
    void *(*compile)(int, char **) = dlsym(library, "ruby_options");
    int (*run)(void *) = dlsym(library, "ruby_run_node");
    init_stack(&count);
    init();
    return run(compile(count, arguments));
}

static void overwrite_freed_memory(void) {
    for (int block = 0; block < 1 << 18; block++) memset(malloc(24), 0xff, 24);
}

static int run_python(int count, char **arguments) {
    int (*run)(int, char **) = dlsym(library, "Py_BytesMain");
    while (run(count, arguments) == 0) overwrite_freed_memory();
    return 1;
}

int main(int count, char **arguments) {
    report_and_wait("waiting");
    library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    report_and_wait("loaded");
    return (dlsym(library, "ruby_init") ? run_ruby : run_python)(count - 1, arguments + 1);
}
