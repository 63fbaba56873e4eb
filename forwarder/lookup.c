/* cuGetProcAddress. The driver picks the version, and returns the function that it exports under
 * that version's name, so the address says exactly which signature the caller expects. */
#include <string.h>

#include "driver.h"
#include "record.h"

static bool takes_memory(const char *name) {
    static const char *const NAMES[] = {
        "cuMemAlloc",  "cuMemAllocPitch", "cuMemAllocAsync", "cuMemAllocFromPoolAsync",
        "cuMemCreate", "cuArrayCreate",   "cuArray3DCreate", "cuMipmappedArrayCreate"};
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
        if (strcmp(name, NAMES[i]) == 0) return true;
    return false;
}

static void *stand_in_for(void *function, const char *base_name, int version) {
    /* The calls from before this take 32-bit pointers, and fail in a 64-bit process. */
    enum { FIRST_WIDE_VERSION = 3020 };
    const struct driver *real = driver();
#define WRAPPED(name, parameters) \
    if (function == (void *)real->name) return (void *)name;
#define CALLED(name, parameters)
#include "driver.def"
    if (function && version >= FIRST_WIDE_VERSION && takes_memory(base_name))
        record_uncounted(UNCOUNTED_NEWER_CALLS);
    return function;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    TRY(driver()->cuGetProcAddress(name, function, version, flags));
    *function = stand_in_for(*function, name, version);
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *status) {
    TRY(driver()->cuGetProcAddress_v2(name, function, version, flags, status));
    *function = stand_in_for(*function, name, version);
    return CUDA_SUCCESS;
}
