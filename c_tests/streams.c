/* Stream order: when freed memory may be handed out again, and who waits for it. */
#include <time.h>

#include "support.h"

SIM_POOL_TEST(a_stream_reuses_its_own_frees_at_once, ON_GPU) {
    CUstream streams[] = {new_stream(), NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        weir_pool *pool = new_one_block_pool();
        CU(sim.hold(streams[i]));
        CU(sim.reset_stats(0));
        void *first = use_briefly(pool, BLOCK, streams[i]);
        CHECK(use_briefly(pool, BLOCK, streams[i]) == first);
        void *a = take(pool, BLOCK / 2, streams[i]), *b = take(pool, BLOCK / 2, streams[i]);
        give(pool, a, streams[i]);
        give(pool, b, streams[i]);
        use_briefly(pool, BLOCK, streams[i]);
        check_nobody_waited();
        check_pending(pool);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(null_and_the_legacy_handle_are_one_stream, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK, CU_STREAM_LEGACY);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(the_host_may_write_a_pinned_block_at_once, PINNED) {
    CUstream streams[] = {new_stream(), new_stream(), NULL};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        weir_pool *pool = new_one_block_pool();
        if (i == 1) OK(weir_pool_attach_stream(pool, streams[i]));
        CU(sim.hold(streams[i]));
        use_briefly(pool, BLOCK, streams[i]);
        refused(pool, BLOCK, streams[i]);
        check_pending(pool);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(with_room_to_grow_nobody_waits, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("wait=3600");
    for (size_t i = 1; i <= 12; i++) use_briefly(pool, i * 5 * MiB, new_held_stream());
    check_nobody_waited();
    DESTROY(pool);
}

SIM_POOL_TEST(the_frees_stream_is_the_one_that_counts, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream producer = new_stream(), consumer = new_held_stream();
    void *block = take(pool, BLOCK, producer);
    work_on(block, BLOCK, consumer);
    give(pool, block, consumer);
    refused(pool, BLOCK, producer);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(work_queued_after_a_free_does_not_hold_the_block, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    use_briefly(pool, BLOCK, stream);
    CU(sim.hold(stream));
    CU(sim.kernel(stream, "unrelated", 1000, 0, 0));
    use_briefly(pool, BLOCK, new_stream());
    DESTROY(pool);
}

SIM_POOL_TEST(busy_pages_do_not_move_even_for_their_own_stream, MAPPED) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0", 3 * BLOCK);
    CUstream stream = new_held_stream();
    void *blocks[3];
    for (size_t i = 0; i < 3; i++) {
        blocks[i] = take(pool, BLOCK, stream);
        work_on(blocks[i], BLOCK, stream);
    }
    give(pool, blocks[0], stream);
    give(pool, blocks[2], stream);
    CHECK_GE(refused(pool, 2 * BLOCK, stream).pending_bytes, BLOCK);
    CU(sim.release(stream));
    use_briefly(pool, 2 * BLOCK, stream);
    give(pool, blocks[1], stream);
    DESTROY(pool);
}

static void *take_one_block(void *pool) {
    use_gpu(0);
    use_briefly(pool, BLOCK, new_stream());
    return NULL;
}

SIM_POOL_TEST(a_request_waits_for_queued_frees_and_holds_nobody_up, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK + PAGE);
    CUstream busy = new_held_stream();
    void *small = take(pool, 256, NULL);
    use_briefly(pool, BLOCK, busy);
    CU(sim.reset_stats(0));
    pthread_t waiter = start_thread(take_one_block, pool);
    AWAIT(sim_stats().calls.event_query >= 5);
    give(pool, small, NULL);
    use_briefly(pool, 256, NULL);
    CHECK_EQ(pool_stats(pool).live_blocks, 0);
    CU(sim.release(busy));
    join_thread(waiter);
    CHECK_EQ(sim_stats().calls.stream_wait, 0);
    CHECK_EQ(pool_stats(pool).oom_count, 0);
    DESTROY(pool);
}

SIM_POOL_TEST(a_waiting_request_takes_whichever_free_finishes, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=3600", 2 * BLOCK);
    CUstream stuck = new_held_stream(), slow = new_held_stream();
    use_briefly(pool, BLOCK, stuck);
    use_briefly(pool, BLOCK, slow);
    CU(sim.reset_stats(0));
    pthread_t waiter = start_thread(take_one_block, pool);
    AWAIT(sim_stats().calls.event_query >= 5);
    CU(sim.release(slow));
    join_thread(waiter);
    check_nobody_waited();
    DESTROY(pool);
}

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

SIM_POOL_TEST(a_request_gives_up_after_its_wait, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0.1", BLOCK);
    use_briefly(pool, BLOCK, new_held_stream());
    double start = now_seconds();
    CHECK_EQ(refused(pool, BLOCK, new_stream()).pending_bytes, BLOCK);
    CHECK(now_seconds() - start >= 0.1);
    CHECK_HAS(weir_last_error(), "wait");
    check_nobody_waited();
    DESTROY(pool);
}

SIM_POOL_TEST(a_request_that_waiting_cannot_help_fails_at_once, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=3600", 3 * BLOCK);
    void *live = take(pool, 2 * BLOCK, NULL);
    use_briefly(pool, BLOCK, new_held_stream());
    refused(pool, BLOCK + PAGE, new_stream());
    check_nobody_waited();
    give(pool, live, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(trim_a_lower_limit_and_destroy_wait_for_queued_frees, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("wait=0");
    use_briefly(pool, BLOCK, new_held_stream());
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    OK(weir_pool_set_limit(pool, PAGE));
    CHECK_LE(reserved(pool), PAGE);
    use_briefly(pool, PAGE, new_held_stream());
    DESTROY(pool);
}

SIM_POOL_TEST(default_streams_are_those_of_the_pools_gpu, WITH_DRIVER) {
    CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        weir_pool *pool = new_one_block_pool();
        void *block = take(pool, BLOCK, streams[i]);
        CU(sim.hold(streams[i]));
        work_on(block, BLOCK, streams[i]);
        use_gpu(1);
        give(pool, block, streams[i]);
        use_gpu(0);
        check_pending(pool);
        DESTROY(pool);
    }
}

static void *leave_work_on_own_stream(void *pool) {
    use_gpu(0);
    CU(sim.hold(CU_STREAM_PER_THREAD));
    use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
    return NULL;
}

SIM_POOL_TEST(each_thread_has_its_own_per_thread_stream, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    run_threads(1, leave_work_on_own_stream, pool);
    refused(pool, BLOCK, CU_STREAM_PER_THREAD);
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(a_stream_may_be_destroyed_after_the_allocation, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    void *block = take(pool, BLOCK, stream);
    destroy_stream(stream);
    give(pool, block, NULL);
    use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
    DESTROY(pool);
}

SIM_POOL_TEST(a_block_for_any_stream_is_idle, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    refused(pool, BLOCK, WEIR_STREAM_ANY);
    CU(sim.release_all());
    void *block = take(pool, BLOCK, WEIR_STREAM_ANY);
    CUstream stream = new_stream();
    work_on(block, BLOCK, stream);
    give(pool, block, stream);
    DESTROY(pool);
}

static void use_on_two_streams(weir_pool *pool, size_t bytes, CUstream first, CUstream second) {
    char *block = take(pool, bytes, WEIR_STREAM_ANY);
    work_on(block, bytes / 2, first);
    work_on(block + bytes / 2, bytes / 2, second);
    give(pool, block, WEIR_STREAM_ANY);
}

SIM_POOL_TEST(a_free_on_any_stream_covers_them_all, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream takers[] = {NULL, new_stream(), CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(takers); i++) {
        use_on_two_streams(pool, BLOCK, new_held_stream(), new_held_stream());
        use_briefly(pool, BLOCK, takers[i]);
    }
    use_on_two_streams(pool, BLOCK, new_held_stream(), new_held_stream());
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    use_on_two_streams(pool, BLOCK, new_held_stream(), new_held_stream());
    DESTROY(pool);
}

POOL_TEST(host_and_virtual_pools_ignore_streams, HOST | VIRTUAL) {
    weir_pool *pool = new_one_block_pool();
    weir_stream streams[] = {some_stream(), some_stream(), CU_STREAM_PER_THREAD, WEIR_STREAM_ANY};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        void *block = take(pool, BLOCK, streams[i]);
        OK(weir_pool_record_stream(pool, block, streams[0]));
        give(pool, block, streams[i]);
    }
    OK(weir_pool_attach_stream(pool, streams[0]));
    OK(weir_pool_detach_stream(pool, streams[1]));
    DESTROY(pool);
}

/* So many that the pool stops remembering which free was when. */
SIM_POOL_TEST(thousands_of_queued_frees_all_stay_out_of_reach, WITH_DRIVER) {
    for (int is_attached = 0; is_attached < 2; is_attached++) {
        static void *blocks[4096];
        const size_t bytes = BLOCK / COUNT_OF(blocks);
        weir_pool *pool = new_one_block_pool();
        CUstream held = new_held_stream(), other = new_stream();
        if (is_attached) OK(weir_pool_attach_stream(pool, held));
        for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, bytes, held);
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            work_on(blocks[i], bytes, held);
            give(pool, blocks[i], held);
            if (i % 1500 == 0) refused(pool, bytes, other);
        }
        refused(pool, bytes, other);
        check_pending(pool);
        DESTROY(pool);
    }
}

/* Pages that the stream has finished with can go anywhere, and the others only where they are. */
SIM_POOL_TEST(a_lagging_stream_saves_finished_pages_for_a_request_that_needs_them, MAPPED) {
    static const size_t pages[] = {10, 1, 12, 1, 8, 1, 8, 1, 8, 1};
    void *blocks[COUNT_OF(pages)];
    weir_pool *pool = new_pool_with("limit=%zu,wait=0", 51 * PAGE);
    CUstream stream = new_stream();
    for (size_t i = 0; i < COUNT_OF(pages); i++) blocks[i] = take(pool, pages[i] * PAGE, stream);
    for (size_t i = 4; i < COUNT_OF(pages); i += 2) give(pool, blocks[i], stream);
    give(pool, blocks[0], stream);
    CU(sim.hold(stream));
    work_on(blocks[2], 12 * PAGE, stream);
    give(pool, blocks[2], stream);

    blocks[4] = take(pool, 13 * PAGE, stream);
    blocks[0] = take(pool, 10 * PAGE, stream);
    blocks[2] = take(pool, 21 * PAGE, stream);
    check_nobody_waited();
    blocks[6] = blocks[8] = NULL;
    CU(sim.release(stream));
    for (size_t i = 0; i < COUNT_OF(pages); i++) give(pool, blocks[i], stream);
    DESTROY(pool);
}
