/* The example of a server, under the race detector, on a device that lags. */
#include "support.h"

#define WITH_OWN_KERNELS
#include "../examples/server.c"

static void write_pattern(void *to, size_t bytes, unsigned seed, weir_stream stream) {
    CU(sim.step());
    CU(cuda.fill(to, seed, bytes / 4, stream));
}

static size_t checked;

static void read_pattern(void *from, size_t bytes, unsigned seed, weir_stream stream) {
    int is_capturing;
    unsigned word;
    CU(cu.StreamIsCapturing(stream, &is_capturing));
    CU(sim.kernel_read(stream, "read", 1, ADDRESS(from), bytes));
    /* Now and then, since looking waits for the device. */
    if (is_capturing || checked++ % 50 != 0) return;
    CU(cu.StreamSynchronize(stream));
    CU(cu.MemcpyDtoH(&word, ADDRESS(from) + bytes - sizeof word, sizeof word));
    CHECK_EQ(word, seed);
}

SIM_TEST(two_models_take_turns) {
    CU(sim.set_lag(200));
    CHECK(freopen("/dev/null", "w", stdout));
    serve();
    CHECK_GE(checked, 400);
    CHECK_LE(sim_stats().peak_physical_bytes, 256 * MiB);
    CU(sim.drain());
    DESTROY(NULL);
}
