#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

#include "../harness.h"

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

void skip(const char *reason) {
    printf("skip (%s) ", reason); /* The runner adds the test's name. */
    fflush(stdout);
    _exit(EXIT_SKIPPED);
}

void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected) {
    if (actual != expected)
        fail_at(file, line, "%s is %" PRIu64 ", not %" PRIu64, what, actual, expected);
}

void check_range(const char *file, int line, const char *what, uint64_t actual, uint64_t least,
                 uint64_t most) {
    if (actual < least)
        fail_at(file, line, "%s is %" PRIu64 ", under %" PRIu64, what, actual, least);
    if (actual > most) fail_at(file, line, "%s is %" PRIu64 ", over %" PRIu64, what, actual, most);
}

void check_string(const char *file, int line, const char *what, const char *actual,
                  const char *expected) {
    if (!actual) fail_at(file, line, "%s is NULL", what);
    if (strcmp(actual, expected) != 0)
        fail_at(file, line, "%s is \"%s\", not \"%s\"", what, actual, expected);
}

void check_contains(const char *file, int line, const char *text, const char *part, bool wanted) {
    if ((strstr(text, part) != NULL) != wanted)
        fail_at(file, line, "\"%s\" is %s:\n%.4000s", part, wanted ? "missing from" : "in", text);
}

void check_status(const char *file, int line, const char *call, weir_status actual,
                  weir_status expected, const char *part) {
    if (actual != expected)
        fail_at(file, line, "%s gave status %u, not %u\n%s", call, (unsigned)actual,
                (unsigned)expected, actual == WEIR_OK ? "" : weir_last_error());
    if (expected == WEIR_OK) return;
    if (!*weir_last_error()) fail_at(file, line, "%s left no message", call);
    check_contains(file, line, weir_last_error(), part, true);
}
