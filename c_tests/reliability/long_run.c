#include "long_run.h"

#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

void count_heap_exactly(void) {
    restart_with("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
}

size_t heap_bytes(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (size_t)heap.uordblks + (size_t)heap.hblkhd;
}

uint64_t setting(const char *variable, uint64_t otherwise) {
    const char *text = getenv(variable);
    if (!text) return otherwise;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (end == text || *end) FAIL("$%s is \"%s\", not a whole number", variable, text);
    return value;
}

void report_count(const char *what, uint64_t count) {
    if (getenv("COUNTS")) printf("%" PRIu64 " %s\n", count, what);
}

enum { DESCRIPTION_BYTES = 256 };
static char *description;

void watch_for_failure(void) {
    description =
        mmap(NULL, DESCRIPTION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(description != MAP_FAILED);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        extend_timeout(1);
        return;
    }
    alarm(0);
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status)) fprintf(stderr, "%s\n", strsignal(WTERMSIG(status)));
    if (status != 0) fprintf(stderr, "That was with %s.\n", description);
    _exit(status != 0);
}

void describe_failure(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, DESCRIPTION_BYTES, format, arguments);
    va_end(arguments);
}
