// The library of podspy/preload. It tells Yama not to stand in the way of those who may otherwise read this process.
//
// It is loaded into every program of the app, so it needs no C library, exports nothing and leaves errno alone.
// It is C because stable Rust has no weak references.

#define PR_SET_PTRACER 0x59616d61
#define PR_SET_PTRACER_ANY (-1L)

typedef void (*fork_handler)(void);

// glibc has the first of these, and musl the second. The loader sets a missing one to null, and does not fail.
extern int __register_atfork(fork_handler prepare, fork_handler parent, fork_handler child, void *owner)
    __attribute__((weak));
extern int pthread_atfork(fork_handler prepare, fork_handler parent, fork_handler child) __attribute__((weak));

// A kernel without Yama refuses the call, and needs none.
static void allow_readers(void) {
#if defined(__x86_64__)
    long number = 157; // prctl
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"((long)PR_SET_PTRACER), "S"(PR_SET_PTRACER_ANY)
                     : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    register long number __asm__("x8") = 167; // prctl
    register long option __asm__("x0") = PR_SET_PTRACER;
    register long tracer __asm__("x1") = PR_SET_PTRACER_ANY;
    __asm__ volatile("svc 0" : "+r"(option) : "r"(number), "r"(tracer) : "memory");
#else
#error "podspy runs on amd64 and arm64"
#endif
}

// A child does not inherit the permission, and a server's workers are forked without running a program.
__attribute__((constructor)) static void on_load(void) {
    allow_readers();
    if (__register_atfork) {
        __register_atfork(0, 0, allow_readers, 0);
    } else if (pthread_atfork) {
        pthread_atfork(0, 0, allow_readers);
    }
}
