/* What the long-running tests share: settings, figures, and telling where one failed. */
#ifndef LONG_RUN_H
#define LONG_RUN_H

#include <stddef.h>
#include <stdint.h>

/* Restarts the test without malloc's per-thread caches, which would count as in use. */
void count_heap_exactly(void);
/* What malloc has handed out and not got back, in all threads. */
size_t heap_bytes(void);
/* The number in an environment variable, if it is set. */
uint64_t setting(const char *variable, uint64_t otherwise);
/* Prints "COUNT WHAT" if $COUNTS is set. */
void report_count(const char *what, uint64_t count);

/* Goes on with the test in a child, so the driver must not have been started. If the child fails,
 * even by a crash, its latest `describe_failure` is printed. */
void watch_for_failure(void);
__attribute__((format(printf, 1, 2))) void describe_failure(const char *format, ...);

#endif
