/* Frees with no stream at hand. */
#include "support.h"

SIM_POOL_TEST(own_is_the_stream_that_made_the_block, ON_GPU) {
    for (int kind = 0; kind < 3; kind++) {
        weir_pool *pool = new_one_block_pool();
        CUstream stream = kind ? new_stream() : NULL;
        if (kind == 2) OK(weir_pool_attach_stream(pool, stream));
        use_briefly(pool, BLOCK, stream);
        CU(sim.hold(stream));
        CU(sim.reset_stats(0));
        for (int round = 0; round < 3; round++) {
            void *block = take(pool, BLOCK, stream);
            work_on(block, BLOCK, stream);
            give(pool, block, WEIR_STREAM_OWN);
        }
        check_nobody_waited();
        check_pending(pool);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(own_is_safe_for_the_per_thread_stream_and_for_very_many, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=32MiB");
    CU(sim.set_lag(1000));
    for (int i = 0; i < 600; i++) {
        CUstream stream = i % 100 ? new_stream() : CU_STREAM_PER_THREAD;
        void *block = take(pool, BLOCK, stream);
        work_on(block, BLOCK, stream);
        give(pool, block, WEIR_STREAM_OWN);
    }
    DESTROY(pool);
}

static weir_pool *pool;
static int done;

static void free_when_finished(void *block) {
    give(pool, block, WEIR_STREAM_IDLE);
    INCREMENT(done);
}

SIM_POOL_TEST(idle_calls_no_driver_and_gives_the_block_to_anybody, WITH_DRIVER) {
    pool = new_one_block_pool();
    CUstream stream = new_stream(), other = new_stream();
    void *block;
    for (weir_alloc_flags flags = 0; flags < 2; flags++) {
        OK(weir_pool_alloc_with(pool, BLOCK, stream, flags, &block));
        OK(weir_pool_record_stream(pool, block, other));
        CU(sim.reset_stats(0));
        give(pool, block, WEIR_STREAM_IDLE);
        CHECK_EQ(sim_stats().calls.total, 0);
        FAILS(weir_pool_free(pool, block, WEIR_STREAM_IDLE), INVALID_ARGUMENT, "not a live block");
        CHECK(take(pool, BLOCK, other) == block);
        check_nobody_waited();
        give(pool, block, WEIR_STREAM_IDLE);
    }
    FAILS(weir_pool_alloc(pool, 1, WEIR_STREAM_IDLE, &block), INVALID_ARGUMENT, "WEIR_STREAM_IDLE is for frees");
    DESTROY(pool);
}

SIM_POOL_TEST(a_graph_keeps_its_block_even_from_an_idle_free, ON_GPU) {
    for (weir_alloc_flags flags = 0; flags < 2; flags++) {
        pool = new_one_block_pool();
        CUstream stream = new_stream();
        void *block;
        begin_capture(stream);
        OK(weir_pool_alloc_with(pool, BLOCK, stream, flags, &block));
        work_on(block, BLOCK, stream);
        graph captured = end_capture(stream);
        give(pool, block, WEIR_STREAM_IDLE);
        CHECK_EQ(refused(pool, BLOCK, stream).graph_bytes, BLOCK);
        destroy_graph(captured);
        DESTROY(pool);
    }
}

/* Reports keep the books busy, so that some of the frees are postponed. */
POOL_TEST(stream_callbacks_free_beside_a_busy_thread, WITH_DRIVER) {
    enum { COUNT = 3000 };
    static void *blocks[COUNT];
    pool = new_pool_with("limit=64MiB");
    CUstream stream = new_stream();
    char *text;
    for (int i = 0; i < COUNT; i++) blocks[i] = take(pool, 512, stream);
    for (int i = 0; i < COUNT; i++) CU(cu.LaunchHostFunc(stream, free_when_finished, blocks[i]));
    while (LOAD(done) < COUNT) OK(weir_pool_report(pool, WEIR_FORMAT_JSON, &text)), weir_string_free(text);
    CHECK_EQ(pool_stats(pool).live_blocks, 0);
    OK(weir_pool_trim(pool, 0));
    DESTROY(pool);
}
