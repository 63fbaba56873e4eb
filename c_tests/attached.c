/* Attached streams, and what a warm pool asks of the driver. */
#include <malloc.h>

#include "support.h"

static void churn(weir_pool *pool, weir_stream stream) {
    void *blocks[16] = {0};
    uint64_t seed = 7;
    for (int i = 0; i < 500; i++) {
        void **block = &blocks[random_below(&seed, COUNT_OF(blocks))];
        give(pool, *block, stream);
        *block = take(pool, 1 + random_below(&seed, 4 * MiB), stream);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], stream);
}

static simcuda_calls calls_once_warm(weir_pool *pool, weir_stream stream) {
    for (int i = 0; i < 3; i++) churn(pool, stream);
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    churn(pool, stream);
    return sim_stats().calls;
}

SIM_POOL_TEST(a_warm_pool_makes_no_call_for_the_default_stream, ON_GPU) {
    weir_pool *pool = new_pool();
    CHECK_EQ(calls_once_warm(pool, NULL).total, 0);
    DESTROY(pool);
}

SIM_POOL_TEST(a_warm_pool_makes_no_call_for_an_attached_stream, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_held_stream();
    OK(weir_pool_attach_stream(pool, stream));
    CHECK_EQ(calls_once_warm(pool, stream).total, 0);
    DESTROY(pool);
}

SIM_POOL_TEST(a_warm_pool_makes_only_cheap_calls_for_other_streams, ON_GPU) {
    weir_pool *pool = new_pool();
    simcuda_calls calls = calls_once_warm(pool, new_stream());
    CHECK_EQ(calls.mem_alloc + calls.create + calls.map + calls.unmap + calls.mem_get_info, 0);
    CHECK_EQ(calls.sync + calls.event_create, 0);
    DESTROY(pool);
}

SIM_POOL_TEST(an_attached_streams_frees_stay_in_order, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    OK(weir_pool_attach_stream(pool, stream));
    for (int round = 0; round < 3; round++) {
        CU(sim.hold(stream));
        use_briefly(pool, BLOCK, stream);
        check_pending(pool);
    }
    DESTROY(pool);
}

SIM_POOL_TEST(attaching_keeps_the_streams_earlier_frees, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_held_stream();
    use_briefly(pool, BLOCK, stream);
    OK(weir_pool_attach_stream(pool, stream));
    use_briefly(pool, BLOCK, stream);
    OK(weir_pool_detach_stream(pool, stream));
    use_briefly(pool, BLOCK, stream);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(a_detached_stream_may_be_destroyed, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_held_stream();
    OK(weir_pool_attach_stream(pool, stream));
    use_briefly(pool, BLOCK, stream);
    OK(weir_pool_detach_stream(pool, stream));
    check_nobody_waited();
    destroy_stream(stream);
    check_pending(pool);
    DESTROY(pool);
}

POOL_TEST(a_detached_stream_may_be_captured, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    OK(weir_pool_attach_stream(pool, stream));
    use_briefly(pool, BLOCK, stream);
    OK(weir_pool_detach_stream(pool, stream));
    graph graph = capture_block(pool, BLOCK, stream, NULL);
    OK(weir_pool_trim(pool, 0));
    replay(graph, stream);
    destroy_graph(graph);
    DESTROY(pool);
}

POOL_TEST(what_can_be_attached_and_detached, WITH_DRIVER) {
    weir_pool *pool = new_pool(), *other = new_pool();
    CUstream stream = new_stream();
    OK(weir_pool_attach_stream(pool, NULL));
    OK(weir_pool_detach_stream(pool, NULL));
    OK(weir_pool_detach_stream(pool, NULL));
    FAILS(weir_pool_attach_stream(pool, CU_STREAM_PER_THREAD), INVALID_ARGUMENT, "");
    FAILS(weir_pool_attach_stream(pool, WEIR_STREAM_ANY), INVALID_ARGUMENT, "");
    FAILS(weir_pool_detach_stream(pool, stream), NOT_FOUND, "");

    begin_capture(stream);
    FAILS(weir_pool_attach_stream(pool, stream), WRONG_STATE, "captur");
    destroy_graph(end_capture(stream));

    OK(weir_pool_attach_stream(pool, stream));
    OK(weir_pool_attach_stream(pool, stream));
    FAILS(weir_pool_detach_stream(other, stream), NOT_FOUND, "");
    OK(weir_pool_detach_stream(pool, stream));
    FAILS(weir_pool_detach_stream(pool, stream), NOT_FOUND, "");
    DESTROY(pool);
    DESTROY(other);
}

SIM_POOL_TEST(destroy_detaches_and_a_refused_one_does_not, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    CUstream stream = new_held_stream(), second = new_stream();
    OK(weir_pool_attach_stream(pool, stream));
    OK(weir_pool_attach_stream(pool, second));
    void *block = take(pool, BLOCK, stream);
    work_on(block, BLOCK, stream);
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "");
    OK(weir_pool_detach_stream(pool, second));
    give(pool, block, stream);
    DESTROY(pool);
    destroy_stream(stream);

    pool = new_one_block_pool();
    stream = new_held_stream();
    use_briefly(pool, BLOCK, stream);
    destroy_stream(stream);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(many_streams_settle_down_to_memory_of_their_own, ON_GPU) {
    enum { STREAMS = 200, SLOTS = 4 * STREAMS, STEPS = 50000 };
    static CUstream streams[STREAMS];
    static void *blocks[SLOTS];
    weir_pool *pool = new_pool();
    for (int i = 0; i < STREAMS; i++) OK(weir_pool_attach_stream(pool, streams[i] = new_stream()));
    uint64_t seed = 1, calls = 0;
    for (int step = 0; step < 2 * STEPS; step++) {
        if (step == STEPS) calls = sim_stats().calls.total;
        size_t slot = random_below(&seed, SLOTS);
        give(pool, blocks[slot], streams[slot % STREAMS]);
        blocks[slot] = take(pool, 256 << random_below(&seed, 8), streams[slot % STREAMS]);
    }
    CHECK_LE(sim_stats().calls.total - calls, STEPS / 20);
    CHECK_LE(reserved(pool), STREAMS * 400 * KiB);
    for (int i = 0; i < SLOTS; i++) give(pool, blocks[i], streams[i % STREAMS]);
    DESTROY(pool);
}

SIM_TEST(streams_that_come_and_go_leave_no_memory_attached_or_not) {
    weir_pool *pool = new_pool();
    size_t heap = 0;
    for (int i = 0; i < 60000; i++) {
        if (i == 20000) heap = mallinfo2().uordblks + mallinfo2().hblkhd;
        CUstream streams[] = {new_stream(), new_stream(), new_stream()};
        void *blocks[] = {take(pool, 200 * KiB, streams[0]), take(pool, 200 * KiB, streams[1])};
        OK(weir_pool_attach_stream(pool, streams[2]));
        OK(weir_pool_detach_stream(pool, streams[2]));
        give(pool, blocks[1], streams[1]), give(pool, blocks[0], streams[0]);
        for (int k = 0; k < 3; k++) destroy_stream(streams[k]);
    }
    CHECK_LE(mallinfo2().uordblks + mallinfo2().hblkhd, heap + 256 * KiB);
    CHECK_LE(reserved(pool), 64 * MiB);
    DESTROY(pool);
}
