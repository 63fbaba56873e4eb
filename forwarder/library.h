/* libweir.so.0, which is loaded when it is first needed. */
#ifndef FORWARDER_LIBRARY_H
#define FORWARDER_LIBRARY_H

#include <weir.h>

#include "driver.h"

#define WEIR_FUNCTIONS(X)                                                                       \
    X(device_stats) X(last_error) X(last_oom) X(pool_alloc) X(pool_available) X(pool_create)    \
    X(pool_destroy) X(pool_free) X(pool_set_limit) X(pool_stats) X(pool_trim)                   \
    X(profiler_create) X(profiler_report) X(profiler_start) X(string_free)

struct weir {
#define MEMBER(name) __typeof__(weir_##name) *name;
    WEIR_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* NULL if it cannot be loaded, which is said once. */
const struct weir *weir(void);

/* "cuda:N". */
struct device_name {
    char text[20];
};
struct device_name name_of(int gpu);

/* Weir asks this of the libcuda.so.1 that it opens. The forwarder's own copy counts for itself, and
 * gets the real driver. Any other gets NULL, and is counted like any program. */
EXPORTED void *weir_run_driver(const void *address_in_weir);

#endif
