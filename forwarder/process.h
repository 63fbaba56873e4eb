/* The process that the forwarder is a guest in. */
#ifndef FORWARDER_PROCESS_H
#define FORWARDER_PROCESS_H

#include <stdbool.h>

/* What `weir run` was asked for. Texts are NULL if unset. */
struct settings {
    const char *library, *records;
    bool is_limited, has_budget, is_pooled, times_kernels;
    /* The budget's size, or its share of a card in units of 2^-40. 0 for none. */
    unsigned long long budget_bytes, budget_share;
};
const struct settings *settings(void);

/* The driver refuses a child that was forked after it had started. Other threads may have held the
 * forwarder's locks at the fork, so there it takes none. */
void note_driver_started(void);
bool has_inherited_driver(void);

/* One line to standard error, in one write. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* Aborts on NULL, as Weir does when malloc fails. */
void *checked(void *memory);

#endif
