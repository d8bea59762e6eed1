// Stops at the bottom of a deep recursion, and then in generated code.
#include <string.h>
#include <sys/mman.h>

#define KEPT __attribute__((noipa))

static volatile int sink;

KEPT static void descend(int depth) {
    if (depth > 0) {
        descend(depth - 1);
    } else {
        __asm__ volatile("int3");
    }
    sink++;
}

KEPT static void run(const void *code, size_t bytes) {
    void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((void (*)(void))memcpy(page, code, bytes))();
    sink++;
}

int main(void) {
    descend(5000);
    // One function calls another, which stops. Both keep the frame pointer.
    static const char framed[] = "\x55\x48\x89\xe5\xe8\x02\0\0\0\x5d\xc3\x55\x48\x89\xe5\xcc\x5d\xc3";
    run(framed, sizeof framed);
    static const char bare[] = "\xcc\xc3";
    run(bare, sizeof bare);
    return 0;
}
