#include <dlfcn.h>
#include <pthread.h>

#include "../harness.h"

struct driver_functions cu;
struct sim_controls sim;

static void *library;
static bool leaks_allowed;

static pthread_mutex_t streams_lock = PTHREAD_MUTEX_INITIALIZER;
static CUstream streams[4096];
static size_t stream_count;

void driver_symbol(const char *name, void *function) {
    void *symbol = dlsym(library, name);
    if (!symbol) FAIL("the driver has no %s", name);
    memcpy(function, &symbol, sizeof symbol);
}

static void bind_sim_controls(void) {
    if (!dlsym(library, "simcuda_violations")) return;
#define BIND(name) driver_symbol("simcuda_" #name, &sim.name);
    SIM_CONTROLS(BIND)
}

void load_driver(void) {
    if (library) return;
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) skip("no CUDA driver");
#define FUNCTION(member, symbol, parameters) driver_symbol(#symbol, &cu.member);
#include "driver.def"
    bind_sim_controls();
}

bool on_sim(void) {
    return sim.violations != NULL;
}

void load_sim(void) {
    load_driver();
    if (!on_sim()) skip("needs the simulated driver");
}

CUcontext use_gpu(int gpu) {
    int count = 0;
    if (cu.Init(0) != 0 || cu.DeviceGetCount(&count) != 0 || gpu >= count) skip("too few GPUs");
    CUcontext context;
    CU(cu.DevicePrimaryCtxRetain(&context, gpu));
    CU(cu.CtxSetCurrent(context));
    return context;
}

void need_gpu(void) {
    load_driver();
    use_gpu(0);
}

void need_sim(void) {
    load_sim();
    use_gpu(0);
}

simcuda_stats sim_stats(void) {
    simcuda_stats stats;
    CU(sim.get_stats(SIMCUDA_ALL_DEVICES, &stats));
    return stats;
}

CUstream new_stream(void) {
    CUstream stream;
    CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    pthread_mutex_lock(&streams_lock);
    CHECK(stream_count < COUNT_OF(streams));
    streams[stream_count++] = stream;
    pthread_mutex_unlock(&streams_lock);
    return stream;
}

CUstream new_held_stream(void) {
    CUstream stream = new_stream();
    CU(sim.hold(stream));
    return stream;
}

void destroy_stream(CUstream stream) {
    pthread_mutex_lock(&streams_lock);
    for (size_t i = 0; i < stream_count; i++)
        if (streams[i] == stream) streams[i] = streams[--stream_count];
    pthread_mutex_unlock(&streams_lock);
    CU(cu.StreamDestroy(stream));
}

void allow_leaks(void) {
    leaks_allowed = true;
}

void check_driver_is_clean(void) {
    if (!library) { /* Weir may have loaded it where the test did not. */
        library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
        if (library) bind_sim_controls();
    }
    if (!on_sim()) return;
    CU(sim.release_all());
    CU(sim.drain());
    if (sim.violations() > 0) FAIL("the simulator saw a violation: %s", sim.last_violation());
    if (leaks_allowed) return;
    simcuda_stats left = sim_stats();
    CHECK_EQ(left.physical_bytes, 0);
    CHECK_EQ(left.live_handles, 0);
    CHECK_EQ(left.live_allocs, 0);
    CHECK_EQ(left.va_reserved, 0);
    CHECK_EQ(left.live_events, 0);
    CHECK_LE(left.live_streams, stream_count);
}
