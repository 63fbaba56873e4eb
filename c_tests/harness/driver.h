/* The CUDA driver and the simulator's controls, through dlopen of libcuda.so.1. */
#ifndef HARNESS_DRIVER_H
#define HARNESS_DRIVER_H

#include <stdbool.h>

#include "../../sim/cuda/simcuda.h"

typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUmemLocation { int type, id; } CUmemLocation;
typedef void (*CUhostFn)(void *);

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)
#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))
enum { CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
    CUDA_ERROR_UNKNOWN = 999
};

/* cu.StreamCreate is cuStreamCreate, and so on. */
extern struct driver_functions {
#define FUNCTION(member, symbol, parameters) int(*member) parameters;
#include "driver.def"
#undef FUNCTION
} cu;

#define SIM_CONTROLS(X)                                                                      \
    X(get_stats) X(reset_stats) X(set_capacity) X(set_external_use) X(set_address_limit)     \
    X(contexts) X(forked_calls) X(fail) X(last_failed) X(violations) X(last_violation)       \
    X(clear_violations) X(hold) X(release) X(release_all) X(drain) X(kernel) X(kernel_read)   \
    X(set_lag) X(step)

/* sim.hold is simcuda_hold, and so on. All are NULL on a real driver. */
extern struct sim_controls {
#define MEMBER(name) __typeof__(simcuda_##name) *name;
    SIM_CONTROLS(MEMBER)
#undef MEMBER
} sim;

/* Each of these skips the test if it cannot have what it asks for. */
void load_driver(void); /* fills `cu` and `sim`, and calls nothing */
void load_sim(void);    /* the same, for the simulator only */
void need_gpu(void);    /* load_driver, then use_gpu(0) */
void need_sim(void);    /* load_sim, then use_gpu(0) */
/* Makes that GPU's primary context current in this thread. */
CUcontext use_gpu(int gpu);

bool on_sim(void);
/* Any other function of the loaded driver. Writes a function pointer to `function`. */
void driver_symbol(const char *name, void *function);
/* Summed over the devices. */
simcuda_stats sim_stats(void);

/* A non-blocking stream of the current context. One that is left is not counted as a leak. */
CUstream new_stream(void);
/* The same, with simcuda_hold applied. */
CUstream new_held_stream(void);
void destroy_stream(CUstream stream);

/* For a test that cannot give everything back. Violations still fail it. */
void allow_leaks(void);
/* What the runner checks after a test. */
void check_driver_is_clean(void);

#endif
