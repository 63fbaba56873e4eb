/* What `weir run --pool --limit 64MiB` keeps of the driver's promises. */
#include "calls.h"

static void need_pool(void) {
    start_under_weir_run();
    allow_leaks();
}
#define POOLED_TEST(name) DECLARE_TEST(name, 0, need_pool)

POOLED_TEST(a_warm_request_takes_nothing_from_the_driver) {
    handle block;
    for (int i = 0; i < 101; i++) {
        CU(cuMemAlloc_v2(&block, 24 * MiB));
        CU(cuMemFree_v2(block));
        if (i == 0) CU(sim.reset_stats(0));
    }
    CHECK_EQ(sim_stats().bytes_created, 0);
    CHECK_EQ(sim_stats().calls.sync, 100);
    CHECK_EQ(free_mib(), 64);
}

POOLED_TEST(a_free_waits_for_the_device) {
    handle block;
    CUstream busy = new_held_stream(), other = new_stream();
    CU(cuMemAlloc_v2(&block, 64 * MiB));
    work_on((void *)block, 64 * MiB, busy);
    use_gpu(1);
    CU(cuMemFree_v2(block));
    use_gpu(0);
    CU(cu.StreamQuery(busy));
    CU(cuMemAlloc_v2(&block, 64 * MiB));
    work_on((void *)block, 64 * MiB, other);
}

POOLED_TEST(a_free_on_a_stream_keeps_its_order) {
    handle block;
    CUstream first = new_stream(), second = new_stream();
    CU(sim.set_lag(1000));
    CU(cuMemAlloc_v2(&block, 64 * MiB));
    work_on((void *)block, 64 * MiB, first);
    CU(cuMemFreeAsync(block, first));
    CU(cuMemAlloc_v2(&block, 64 * MiB));
    work_on((void *)block, 64 * MiB, second);
}

POOLED_TEST(a_capture_survives_a_request) {
    handle block;
    CUgraph graph;
    CUstream stream = new_stream();
    CU(cuMemAlloc_v2(&block, 40 * MiB) || cuMemFree_v2(block));
    CU(cu.StreamBeginCapture(stream, CAPTURE_RELAXED));
    CU(cuMemAlloc_v2(&block, 60 * MiB));
    CU(cu.StreamEndCapture(stream, &graph));
}

POOLED_TEST(a_block_has_its_own_range_and_no_ipc) {
    handle first, second, start, exported[8];
    size_t bytes;
    CU(cuMemAlloc_v2(&first, KiB) || cuMemAlloc_v2(&second, 3 * KiB));
    CU(cuMemGetAddressRange_v2(&start, &bytes, second + KiB));
    CHECK_EQ(start, second);
    CHECK_EQ(bytes, 3 * KiB);
    CHECK_EQ(cuMemFree_v2(second + KiB), 1);
    CHECK_EQ(cuIpcGetMemHandle(exported, first), NOT_SUPPORTED);
}

POOLED_TEST(other_gpus_can_reach_a_block) {
    handle block;
    unsigned long long access;
    CU(cuMemAlloc_v2(&block, MiB));
    CU(cu.MemGetAccess(&access, &(CUmemLocation){1, 1}, block));
    CHECK_EQ(access, 3);
}

POOLED_TEST(idle_memory_goes_to_requests_that_are_not_pooled) {
    handle block, exported[8];
    CUcontext own;
    CU(cuMemAlloc_v2(&block, 64 * MiB) || cuMemFree_v2(block));
    CU(cu.CtxCreate(&own, 0, 0));
    CU(cuMemAlloc_v2(&block, 64 * MiB));
    CU(cuIpcGetMemHandle(exported, block));
    CHECK_EQ(sim_stats().peak_physical_bytes, 64 * MiB);
}

POOLED_TEST(a_reset_frees_every_block) {
    handle block;
    for (int i = 0; i < 4; i++) CU(cuMemAlloc_v2(&block, 16 * MiB));
    CHECK_EQ(cuMemAlloc_v2(&block, 1), CUDA_ERROR_OUT_OF_MEMORY);
    CU(cu.DevicePrimaryCtxReset(0));
    CHECK_EQ(sim_stats().physical_bytes, 0);
    use_gpu(0);
    CU(cuMemAlloc_v2(&block, 64 * MiB));
}
