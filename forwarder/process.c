#include "process.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct settings chosen;
static atomic_bool has_started, is_inherited;

static const char *text_of(const char *variable) {
    const char *text = getenv(variable);
    return text && *text ? checked(strdup(text)) : NULL;
}

static unsigned long long number_of(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : 0;
}

static void note_fork(void) {
    is_inherited = has_started;
}

static void read_settings(void) {
    chosen = (struct settings){
        .library = text_of("WEIR_RUN_LIBRARY"),
        .records = text_of("WEIR_RUN_RECORDS"),
        .is_limited = getenv("WEIR_GPU_LIMIT") || getenv("WEIR_BUDGET"),
        .has_budget = getenv("WEIR_BUDGET"),
        .is_pooled = number_of("WEIR_RUN_POOL"),
        .times_kernels = number_of("WEIR_RUN_KERNELS"),
        .budget_bytes = number_of("WEIR_RUN_BUDGET_BYTES"),
        .budget_share = number_of("WEIR_RUN_BUDGET_SHARE"),
    };
    pthread_atfork(NULL, NULL, note_fork);
}

const struct settings *settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &chosen;
}

void note_driver_started(void) {
    settings();
    has_started = true;
}

bool has_inherited_driver(void) {
    return is_inherited;
}

void say(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) return;
    dprintf(STDERR_FILENO, "weir: process %d: %s\n", getpid(), text);
    free(text);
}

void *checked(void *memory) {
    if (memory) return memory;
    fputs("weir: the forwarder is out of host memory\n", stderr);
    abort();
}
