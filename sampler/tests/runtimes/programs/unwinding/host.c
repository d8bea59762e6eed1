// Loads, runs and unloads each library among its arguments. After "--" comes a program to become.
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    __asm__ volatile("int3");
    for (int index = 1; index < count; index++) {
        if (strcmp(arguments[index], "--") == 0) execv(arguments[index + 1], arguments + index + 1);
        void *library = dlopen(arguments[index], RTLD_NOW);
        ((void (*)(void))dlsym(library, "run"))();
        dlclose(library);
    }
    return 0;
}
