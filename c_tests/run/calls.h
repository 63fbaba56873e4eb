/* The driver's calls that these tests link to, beyond the harness's `cu`. */
#ifndef RUN_CALLS_H
#define RUN_CALLS_H

#include <dlfcn.h>
#include <unistd.h>

#include "../support.h"

typedef uint64_t handle;
enum { NOT_INITIALIZED = 3, NOT_SUPPORTED = 801, DEFAULT_POOL_OF_GPU_0 = 1 };

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};
struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};
/* A CUmemAllocationProp or a CUmemPoolProps. */
struct placement {
    int type, handle_types, location_type, location, rest[18];
};
#define ON_GPU_0 (&(struct placement){.type = 1, .location_type = 1})
#define ON_HOST (&(struct placement){.type = 1, .location_type = 3})

#define WRAPPED(name, parameters) int name parameters;
#define CALLED(name, parameters)
#include "../../forwarder/driver.def"
int cuMemAddressReserve(handle *, size_t, size_t, handle, unsigned long long);
int cuMemAddressFree(handle, size_t);

/* The harness clears Weir's variables, so those that `weir run` has set are put back. */
static char *given[2];

__attribute__((constructor)) static void keep_settings(void) {
    size_t count = 0;
    for (char **each = environ; *each && count < COUNT_OF(given); each++)
        if (!strncmp(*each, "WEIR_GPU_LIMIT=", 15) || !strncmp(*each, "WEIR_BUDGET=", 12))
            given[count++] = *each;
}

static inline void start_under_weir_run(void) {
    for (size_t i = 0; i < COUNT_OF(given) && given[i]; i++) putenv(given[i]);
    need_sim();
}
#define RUN_TEST(name) DECLARE_TEST(name, 0, start_under_weir_run)

static inline size_t free_mib(void) {
    size_t free;
    CU(cuMemGetInfo_v2(&free, NULL));
    return free / MiB;
}

#endif
