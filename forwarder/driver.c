#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "process.h"

static CUresult not_supported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) dlerror();
    return function ? function : (void *)not_supported;
}

/* No lock, since a library's constructor may call under the loader's. */
const struct driver *driver(void) {
    static struct driver *_Atomic shared;
    struct driver *known = shared;
    if (known) return known;

    struct driver *found = checked(malloc(sizeof *found));
    found->library = checked(dlopen(DRIVER_ALIAS, RTLD_LAZY | RTLD_NOLOAD));
#define WRAPPED(name, parameters) found->name = find(found->library, #name);
#define CALLED WRAPPED
#include "driver.def"
    if (atomic_compare_exchange_strong(&shared, &known, found)) return found;
    free(found);
    return known;
}

int gpu_count(void) {
    int count;
    return driver()->cuDeviceGetCount(&count) ? 0 : count;
}

int current_gpu(void) {
    int gpu;
    return driver()->cuCtxGetDevice(&gpu) ? NO_GPU : gpu;
}

int gpu_of(const struct placement *placement) {
    const bool is_on_gpu = placement && placement->allocation_type == ALLOCATION_PINNED &&
                           placement->location_type == LOCATION_DEVICE;
    const int gpu = is_on_gpu ? placement->location : NO_GPU;
    return gpu >= 0 && gpu < gpu_count() ? gpu : NO_GPU;
}

CUcontext current_context(void) {
    CUcontext context;
    return driver()->cuCtxGetCurrent(&context) ? NULL : context;
}

CUcontext primary_context(int gpu) {
    unsigned flags;
    int is_active;
    CUcontext context;
    if (driver()->cuDevicePrimaryCtxGetState(gpu, &flags, &is_active) || !is_active ||
        driver()->cuDevicePrimaryCtxRetain(&context, gpu))
        return NULL;
    driver()->cuDevicePrimaryCtxRelease_v2(gpu);
    return context;
}
