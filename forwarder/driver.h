/* The real driver, and as much of its binary interface as the forwarder needs.
 *
 * The forwarder is a libcuda.so.1 that defines only the WRAPPED functions and depends on the real
 * driver under another name. The loader looks through a library's dependencies, for linked
 * programs and for dlsym alike, so every other symbol is the driver's own, or is absent. */
#ifndef FORWARDER_DRIVER_H
#define FORWARDER_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

typedef int CUresult;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
/* A device pointer, an array, a memory pool or a physical allocation: all are passed alike. */
typedef uint64_t handle;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_OPERATING_SYSTEM = 304,
    CUDA_ERROR_NOT_SUPPORTED = 801
};
#define CU_STREAM_PER_THREAD ((CUstream)2)

/* How both CUmemAllocationProp and CUmemPoolProps begin. */
struct placement {
    int allocation_type, handle_types, location_type, location;
};
enum { ALLOCATION_PINNED = 1, ALLOCATION_MANAGED = 2, LOCATION_DEVICE = 1 };

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};
struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

#define WRAPPED(name, parameters) EXPORTED CUresult name parameters;
#define CALLED(name, parameters)
#include "driver.def"
#undef WRAPPED
#undef CALLED

/* A function that the driver lacks returns NOT_SUPPORTED. */
struct driver {
    void *library;
#define WRAPPED(name, parameters) CUresult(*name) parameters;
#define CALLED WRAPPED
#include "driver.def"
#undef WRAPPED
#undef CALLED
};
const struct driver *driver(void);

#define TRY(call)                      \
    do {                               \
        CUresult failure = (call);     \
        if (failure) return failure;   \
    } while (0)

/* What the driver itself would refuse has no GPU, and is left to it. */
enum { NO_GPU = -1 };
int gpu_count(void);
int current_gpu(void);
int gpu_of(const struct placement *placement);
/* These give NULL if there is none. Neither starts a context. */
CUcontext current_context(void);
CUcontext primary_context(int gpu);

#endif
