/* When frees on the legacy stream are fenced. An event there joins all blocking streams. */
#include "support.h"

static CUstream new_blocking_stream(void) {
    CUstream stream;
    CU(cu.StreamCreate(&stream, CU_STREAM_DEFAULT));
    return stream;
}

/* Finishes all that was queued, and then starts a kernel that does not end. */
static CUstream stall_a_blocking_stream(void) {
    CUstream stream = new_blocking_stream();
    CU(cu.CtxSynchronize());
    CU(sim.hold(stream));
    CU(sim.kernel(stream, "persistent", 1000, 0, 0));
    return stream;
}

static void finish(weir_pool *pool, CUstream stalled) {
    CU(sim.release_all());
    CU(cu.StreamDestroy(stalled));
    DESTROY(pool);
}

SIM_POOL_TEST(a_request_with_room_joins_no_streams_nor_does_a_hopeless_one, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=1GiB"), *sibling = new_pool();
    CUstream other = new_blocking_stream();
    size_t available;
    use_briefly(pool, 8 * MiB, NULL);
    CUstream stalled = stall_a_blocking_stream();
    use_briefly(pool, 8 * MiB, other);
    refused(pool, 2 * GiB, other);
    OK(weir_pool_available(pool, &available));
    OK(weir_pool_available(sibling, &available));
    CU(sim.kernel(other, "k", 1000, 0, 0));
    CU(cu.StreamQuery(other));
    CU(cu.StreamDestroy(other));
    DESTROY(sibling);
    finish(pool, stalled);
}

SIM_POOL_TEST(much_is_fenced_at_the_free_and_later_small_frees_do_not_hide_it, MAPPED) {
    static void *blocks[600];
    weir_pool *pool = new_pool_with("wait=0");
    void *small = take(pool, KiB, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, 100 * MiB, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    CHECK_LE(sim_stats().calls.event_record, 12);
    for (int i = 0; i < 5000; i++) use_briefly(pool, KiB, NULL);
    CUstream stalled = stall_a_blocking_stream();
    use_briefly(pool, 60 * GiB, new_stream());
    give(pool, small, NULL);
    finish(pool, stalled);
}

SIM_POOL_TEST(frees_are_fenced_for_a_while_after_another_stream_has_asked, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream other = new_stream();
    use_briefly(pool, BLOCK, NULL);
    void *kept = take(pool, BLOCK, other), *freed = use_briefly(pool, BLOCK, NULL);
    CUstream stalled = stall_a_blocking_stream();
    void *reused = take(pool, BLOCK, other);
    CHECK(reused == freed);
    CU(sim.release_all());
    for (int i = 0; i < 20000; i++) {
        if (i == 10000) CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
        give(pool, take(pool, BLOCK, NULL), NULL);
    }
    CHECK_EQ(sim_stats().calls.total, 0);
    give(pool, kept, other), give(pool, reused, other);
    finish(pool, stalled);
}

SIM_POOL_TEST(a_warm_loop_makes_no_driver_call_even_after_a_trim, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    use_briefly(pool, BLOCK, NULL);
    OK(weir_pool_trim(pool, 0));
    use_briefly(pool, BLOCK, NULL);
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    for (int i = 0; i < 1000; i++) give(pool, take(pool, BLOCK, NULL), NULL);
    CHECK_EQ(sim_stats().calls.total, 0);
    DESTROY(pool);
}

/* The stream is never idle, so only an event can show that the free has passed. */
SIM_POOL_TEST(the_last_step_before_failing_is_a_late_fence, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CUstream other = new_stream();
    use_briefly(pool, BLOCK, NULL);
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    refused(pool, BLOCK, other);
    CU(sim.release(NULL));
    CU(sim.hold(NULL));
    CU(sim.kernel(NULL, "later", 1000, 0, 0));
    use_briefly(pool, BLOCK, other);
    DESTROY(pool);
}

SIM_POOL_TEST(a_free_covers_earlier_work_on_blocking_streams, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    void *block = take(pool, BLOCK, NULL);
    CUstream stalled = stall_a_blocking_stream();
    work_on(block, BLOCK, stalled);
    give(pool, block, NULL);
    check_pending(pool);
    finish(pool, stalled);
}

SIM_POOL_TEST(a_warm_ups_memory_serves_a_capture_on_a_blocking_stream, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_blocking_stream();
    use_briefly(pool, 45 * GiB, NULL);
    CU(cu.CtxSynchronize());
    destroy_graph(capture_block(pool, 45 * GiB, stream, NULL));
    finish(pool, stream);
}
