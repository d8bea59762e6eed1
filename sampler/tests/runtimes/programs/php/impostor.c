// Exports what podspy tells PHP's version by, since no registry has a thread-safe build. Its argument is the version.

#include <stdio.h>

struct extension {
    char before_name[32];
    const char *name;
    char before_version[48];
    const char *version;
};

static struct extension standard = {.name = "standard"};
static void *buckets[4] = {&standard};

struct {
    char before_buckets[16];
    void **buckets;
    unsigned count;
} module_registry = {.buckets = buckets, .count = 1};

void *zend_ce_generator = &standard;
#ifdef ZTS
int executor_globals_id;
#endif

int main(int count, char **arguments) {
    standard.version = arguments[count - 1];
    puts("ready");
    fflush(stdout);
    return getchar();
}
