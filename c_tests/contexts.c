/* Contexts that end before Weir does. cuda.h makes any later use of their events undefined, and
 * the simulator counts it as a violation. */
#include "support.h"

/* Unlike a primary context it cannot be retained, so its owner may destroy it at any time. */
SIM_POOL_TEST(after_a_trim_nothing_is_left_in_a_created_context, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *live = take(pool, MiB, NULL);
    for (int round = 0; round < 2; round++) {
        CUcontext created;
        CUstream stream;
        CU(cu.CtxCreate(&created, 0, 0));
        CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        give(pool, take(pool, BLOCK, stream), stream);
        OK(weir_pool_trim(pool, 0));
        CU(cu.CtxDestroy(created));
        use_briefly(pool, BLOCK, NULL);
    }
    give(pool, live, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_pool_goes_on_after_another_gpu_is_reset, PINNED) {
    weir_pool *pool = new_one_block_pool();
    for (int round = 0; round < 3; round++) {
        CUstream stream;
        use_gpu(1);
        CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        use_briefly(pool, BLOCK, stream);
        CU(cu.CtxSynchronize());
        CU(cu.DevicePrimaryCtxReset(1));
    }
    use_gpu(0);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

/* cudaDeviceReset at the end of main, and then a destructor built for per-thread streams. */
SIM_POOL_TEST(a_block_can_be_freed_on_any_stream_after_a_reset, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *block = take(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
    OK(weir_pool_trim(pool, 0));
    CU(cu.DevicePrimaryCtxReset(0));
    use_gpu(0);
    give(pool, block, CU_STREAM_PER_THREAD);
    DESTROY(pool);
    allow_leaks();
}

static void time_a_kernel(weir_profiler *profiler) {
    weir_span span;
    OK(weir_profiler_begin(profiler, "step", NULL, &span));
    CU(sim.kernel(NULL, "step", 1000, 0, 0));
    OK(weir_profiler_end(profiler, span));
}

SIM_TEST(a_profiler_reports_what_it_had_read_before_a_reset) {
    for (int restarted = 0; restarted < 2; restarted++) {
        weir_profiler *profiler;
        weir_timing timing;
        use_gpu(0);
        OK(weir_profiler_create("cuda:0", NULL, &profiler));
        OK(weir_profiler_start(profiler));
        time_a_kernel(profiler);
        OK(weir_profiler_query(profiler, "step", &timing, sizeof timing));
        time_a_kernel(profiler);
        CU(cu.DevicePrimaryCtxReset(0));
        if (restarted) use_gpu(0);
        OK(weir_profiler_query(profiler, "step", &timing, sizeof timing));
        CHECK_EQ(timing.count, 1);
        CHECK_EQ(timing.dropped, 1);
        OK(weir_profiler_destroy(profiler));
    }
}

/* These two errors speak of the thread's context, which Weir's own can stand in for. */
SIM_POOL_TEST(a_stream_call_that_wants_a_context_is_given_the_pools, WITH_DRIVER) {
    const char *calls[] = {"cuStreamIsCapturing", "cuStreamGetId", "cuEventRecord"};
    const int errors[] = {CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_CONTEXT_IS_DESTROYED};
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    CU(cu.CtxSetCurrent(NULL));
    for (size_t call = 0; call < COUNT_OF(calls); call++)
        for (size_t error = 0; error < COUNT_OF(errors); error++) {
            CU(sim.fail(calls[call], 1, errors[error], SIMCUDA_FAIL_ONCE));
            give(pool, take(pool, MiB, stream), stream);
            CHECK_HAS(sim.last_failed(), calls[call]);
        }
    use_gpu(0);
    DESTROY(pool);
}
