/* Blocks with several owners or several streams: retain and record_stream. */
#include "support.h"

static void read_from(void *block, CUstream stream) {
    CU(sim.kernel_read(stream, "read", 1000, ADDRESS(block), BLOCK));
}

POOL_TEST(a_block_lives_until_its_last_owner_frees_it, EVERY_BACKEND) {
    weir_pool *pool = new_one_block_pool();
    void *block = take(pool, BLOCK, NULL);
    stamp(block, BLOCK, 3, NULL);
    for (int i = 0; i < 70000; i++) OK(weir_pool_retain(pool, block));
    for (int i = 0; i < 70000; i++) give(pool, block, NULL);
    weir_stats stats = pool_stats(pool);
    CHECK_EQ(stats.allocated_bytes, BLOCK);
    CHECK_EQ(stats.alloc_count, 1);
    CHECK_EQ(stats.free_count, 0);
    refused(pool, 1, NULL);
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "");
    check_stamp(block, BLOCK, 3);

    give(pool, block, NULL);
    CHECK_EQ(pool_stats(pool).free_count, 1);
    FAILS(weir_pool_free(pool, block, NULL), INVALID_ARGUMENT, "");
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_retained_block_waits_for_every_frees_stream, WITH_DRIVER) {
    for (size_t slowest = 0; slowest < 4; slowest++) {
        weir_pool *pool = new_one_block_pool();
        CUstream streams[] = {new_stream(), NULL, new_stream(), new_stream()};
        OK(weir_pool_attach_stream(pool, streams[2]));
        void *block = take(pool, BLOCK, WEIR_STREAM_ANY);
        CU(sim.hold(streams[slowest]));
        for (size_t i = 0; i < 4; i++) {
            if (i < 3) OK(weir_pool_retain(pool, block));
            read_from(block, streams[i]);
            give(pool, block, streams[i]);
            if (i == 0) destroy_stream(streams[0]);
        }
        if (slowest != 3) refused(pool, BLOCK, streams[3]);
        check_pending(pool);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(an_earlier_free_on_any_stream_is_remembered, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    void *block = take(pool, BLOCK, WEIR_STREAM_ANY);
    OK(weir_pool_retain(pool, block));
    read_from(block, new_held_stream());
    give(pool, block, WEIR_STREAM_ANY);
    give(pool, block, NULL);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(owners_on_one_stream_leave_it_the_block, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_held_stream();
    void *block = take(pool, BLOCK, stream);
    OK(weir_pool_retain(pool, block));
    OK(weir_pool_record_stream(pool, block, stream));
    work_on(block, BLOCK, stream);
    give(pool, block, stream);
    give(pool, block, stream);
    use_briefly(pool, BLOCK, stream);
    DESTROY(pool);
}

SIM_POOL_TEST(a_recorded_streams_work_counts_until_the_free, WITH_DRIVER) {
    CUstream sides[] = {new_stream(), new_stream(), NULL};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        weir_pool *pool = new_one_block_pool();
        CUstream main_stream = new_stream();
        if (i == 1) OK(weir_pool_attach_stream(pool, sides[i]));
        void *block = take(pool, BLOCK, WEIR_STREAM_ANY);
        OK(weir_pool_record_stream(pool, block, sides[i]));
        OK(weir_pool_record_stream(pool, block, sides[i]));
        CU(sim.hold(sides[i]));
        read_from(block, sides[i]);
        read_from(block, main_stream);
        give(pool, block, main_stream);
        if (i == 0) destroy_stream(sides[i]);
        refused(pool, BLOCK, main_stream);
        check_pending(pool);
        CHECK_EQ(sim_stats().calls.stream_wait, 0);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(a_record_ends_with_its_block, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CUstream side = new_stream();
    void *block = take(pool, BLOCK, NULL);
    OK(weir_pool_record_stream(pool, block, side));
    give(pool, block, NULL);
    destroy_stream(side);
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(another_gpus_stream_may_be_recorded, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0%s", BLOCK,
                                    backend_is(ON_GPU) ? ",peers=on" : "");
    void *block = take(pool, BLOCK, NULL);
    use_gpu(1);
    CUstream remote = new_held_stream();
    read_from(block, remote);
    OK(weir_pool_record_stream(pool, block, remote));
    use_gpu(0);
    give(pool, block, NULL);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(a_pinned_block_may_be_freed_on_another_gpus_stream, PINNED) {
    weir_pool *pool = new_one_block_pool();
    use_gpu(1);
    use_briefly(pool, BLOCK, new_held_stream());
    use_gpu(0);
    check_pending(pool);
    DESTROY(pool);
}

POOL_TEST(the_per_thread_stream_cannot_be_recorded, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *block = take(pool, 1, NULL);
    FAILS(weir_pool_record_stream(pool, block, CU_STREAM_PER_THREAD), INVALID_ARGUMENT, "");
    give(pool, block, NULL);
    DESTROY(pool);
}

static void *shared_block;

static void *share_and_let_go(void *pool) {
    for (int i = 0; i < 5000; i++) {
        OK(weir_pool_retain(pool, shared_block));
        give(pool, shared_block, CU_STREAM_PER_THREAD);
    }
    give(pool, shared_block, NULL);
    return NULL;
}

POOL_TEST(owners_in_many_threads_free_the_block_once, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    shared_block = take(pool, MiB, NULL);
    for (int i = 1; i < 4; i++) OK(weir_pool_retain(pool, shared_block));
    run_threads(4, share_and_let_go, pool);
    CHECK_EQ(pool_stats(pool).free_count, 1);
    /* A stream has up to 32 events outstanding, and the four may all be at that. */
    if (on_sim()) CHECK_LE(sim_stats().live_events, 4 * 40);
    DESTROY(pool);
}
