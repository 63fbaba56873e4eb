/* What a caller sees when the driver fails. reliability/ fails every call in turn. */
#include "support.h"

static const char *growing_call(void) {
    return backend_is(MAPPED) ? "cuMemCreate" : backend_is(PLAIN) ? "cuMemAlloc" : "cuMemHostAlloc";
}

static const char *returning_call(void) {
    return backend_is(MAPPED) ? "cuMemUnmap" : backend_is(PLAIN) ? "cuMemFree" : "cuMemFreeHost";
}

static void fail_from_now(const char *call, int error) {
    CU(sim.fail(call, 1, error, SIMCUDA_FAIL_ALWAYS));
}

static void repair_driver(void) {
    CU(sim.fail(NULL, 0, 0, 0));
}

SIM_POOL_TEST(an_error_is_named_with_its_call, WITH_DRIVER) {
    const struct { int code; const char *name; } errors[] = {
        {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN"}, {31337, "31337"}};
    weir_pool *pool = new_one_block_pool();
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        void *block = &block;
        fail_from_now(growing_call(), errors[i].code);
        FAILS(weir_pool_alloc(pool, BLOCK, NULL, &block), DRIVER, growing_call());
        CHECK_HAS(weir_last_error(), errors[i].name);
        CHECK(!block);
        repair_driver();
    }
    weir_stats stats = pool_stats(pool);
    CHECK_EQ(stats.alloc_count + stats.oom_count + stats.reserved_bytes, 0);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

/* cuMemGetInfo's free bytes are no promise. */
SIM_POOL_TEST(the_drivers_out_of_memory_gets_a_verdict, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    fail_from_now(growing_call(), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(refused(pool, BLOCK, NULL).cause, WEIR_OOM_DEVICE_FULL);
    repair_driver();
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_free_that_fails_leaves_the_block_live, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_held_stream();
    void *block = take(pool, BLOCK, stream);
    work_on(block, BLOCK, stream);
    fail_from_now("cuEventRecord", 1);
    FAILS(weir_pool_free(pool, block, stream), DRIVER, "cuEventRecord");
    repair_driver();
    CHECK_EQ(pool_stats(pool).live_blocks, 1);
    give(pool, block, stream);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(memory_that_the_driver_keeps_stays_counted, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    use_briefly(pool, BLOCK, NULL);
    uint64_t held = reserved(pool);
    fail_from_now(returning_call(), 1);
    FAILS(weir_pool_trim(pool, 0), DRIVER, returning_call());
    CHECK_EQ(reserved(pool), held);
    FAILS(weir_pool_destroy(pool), DRIVER, returning_call());
    CHECK_EQ(device_stats(backend->device).reserved_bytes, held);
    check_books();
    repair_driver();
    DESTROY(pool);
    CHECK_EQ(device_stats(backend->device).reserved_bytes, 0);
}

static void kill_context(void) {
    CU(sim.fail("cuCtxSynchronize", 1, CUDA_ERROR_ILLEGAL_ADDRESS, SIMCUDA_FAIL_CONTEXT));
    CHECK_EQ(cu.CtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

SIM_POOL_TEST(frees_succeed_in_a_dead_context, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=3600", 5 * BLOCK);
    weir_stream streams[] = {NULL, new_stream(), CU_STREAM_PER_THREAD, WEIR_STREAM_ANY};
    void *blocks[COUNT_OF(streams)], *another;
    for (size_t i = 0; i < COUNT_OF(streams); i++) blocks[i] = take(pool, BLOCK, streams[i]);
    OK(weir_pool_record_stream(pool, blocks[0], streams[1]));
    use_briefly(pool, BLOCK, new_held_stream());
    kill_context();

    FAILS(weir_pool_alloc(pool, BLOCK, streams[1], &another), DRIVER, "ILLEGAL_ADDRESS");
    for (size_t i = 0; i < COUNT_OF(streams); i++) give(pool, blocks[i], streams[i]);
    CHECK_EQ(pool_stats(pool).live_blocks, 0);
    weir_status status = weir_pool_destroy(pool);
    check_books();
    if (status == WEIR_OK) {
        allow_leaks();
        return;
    }
    FAILS(status, DRIVER, "ILLEGAL_ADDRESS");
    repair_driver();
    DESTROY(pool);
}

SIM_POOL_TEST(a_dead_context_spares_the_other_gpu, ON_GPU) {
    weir_pool *pool = new_pool_on("cuda:1", backend->options);
    kill_context();
    give(pool, take(pool, BLOCK, NULL), CU_STREAM_PER_THREAD);
    DESTROY(pool);
}

SIM_POOL_TEST(pools_work_after_a_device_reset, WITH_DRIVER) {
    for (int round = 0; round < 3; round++) {
        weir_pool *pool = new_pool();
        use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
        DESTROY(pool);
        CU(cu.DevicePrimaryCtxReset(0));
        use_gpu(0);
    }
}

/* cudaDeviceReset at the end of main, and then the destructors. The context's events and
 * allocations are gone, and to touch them is undefined. */
SIM_POOL_TEST(a_pool_can_be_destroyed_after_a_device_reset, WITH_DRIVER) {
    for (int restarted = 0; restarted < 2; restarted++) {
        weir_pool *pool = new_pool();
        void *block = take(pool, BLOCK, NULL);
        use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
        CU(cu.CtxSynchronize());
        CU(cu.DevicePrimaryCtxReset(0));
        if (restarted) use_gpu(0);
        give(pool, block, NULL);
        DESTROY(pool);
        use_gpu(0);
    }
    allow_leaks();
}

/* Each refusal makes the request give up more idle memory and ask again, until it stops asking. */
static void check_endless_refusals(weir_pool *pool, weir_pool *owner) {
    void *blocks[64];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(owner, 4 * MiB, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(owner, blocks[i], NULL);
    fail_from_now(growing_call(), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(refused(pool, 6 * MiB, NULL).cause, WEIR_OOM_DEVICE_FULL);
    CHECK_EQ(pool_stats(pool).oom_count, 1);
    CHECK_EQ(reserved(owner), 0);
    check_books();
    repair_driver();
    use_briefly(pool, 6 * MiB, NULL);
}

SIM_POOL_TEST(endless_refusals_get_a_verdict_beside_idle_segments, PLAIN) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    check_endless_refusals(pool, pool);
    DESTROY(pool);
}

SIM_POOL_TEST(endless_refusals_get_a_verdict_beside_an_idle_sibling, ON_GPU) {
    weir_pool *pool = new_pool(), *sibling = new_pool_with("limit=1GiB");
    check_endless_refusals(pool, sibling);
    DESTROY(pool);
    DESTROY(sibling);
}

SIM_POOL_TEST(refusals_to_map_get_a_verdict_too, MAPPED) {
    const char *const calls[] = {"cuMemMap", "cuMemSetAccess"};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        weir_pool *pool = new_pool();
        fail_from_now(calls[i], CUDA_ERROR_OUT_OF_MEMORY);
        CHECK_EQ(refused(pool, BLOCK, NULL).cause, WEIR_OOM_DEVICE_FULL);
        check_books();
        repair_driver();
        use_briefly(pool, BLOCK, NULL);
        DESTROY(pool);
    }
}
