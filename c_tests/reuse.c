/* reuse=stream: the rule that programs written for PyTorch and CuPy rely on. */
#include <malloc.h>

#include "support.h"

#define AS_PYTORCH (WEIR_ALLOC_REUSE_STREAM | WEIR_ALLOC_VOUCHED | WEIR_ALLOC_PATIENT)

static void *take_with(weir_pool *pool, size_t bytes, weir_stream stream, weir_alloc_flags flags) {
    void *block;
    OK(weir_pool_alloc_with(pool, bytes, stream, flags, &block));
    return block;
}

/* Makes a block on `maker`, and frees it while a slow stream that Weir was not told of uses it. */
static void *free_while_in_use(weir_pool *pool, CUstream maker, weir_alloc_flags flags) {
    void *block = take_with(pool, BLOCK, maker, flags);
    work_on(block, BLOCK, new_held_stream());
    give(pool, block, WEIR_STREAM_OWN);
    return block;
}

static uint64_t syncs(void) {
    return sim_stats().calls.sync;
}

SIM_POOL_TEST(with_room_a_block_goes_to_its_own_stream_alone, ON_GPU) {
    weir_pool *pool = new_pool_with("reuse=stream");
    CUstream makers[] = {NULL, new_stream(), CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        void *block = free_while_in_use(pool, makers[i], 0);
        size_t bytes;
        OK(weir_pool_available(pool, &bytes));
        CHECK(!overlap(block, BLOCK, use_briefly(pool, BLOCK, new_stream()), BLOCK));
        CHECK(take(pool, BLOCK, makers[i]) == block);
        give(pool, block, makers[i]);
    }
    CHECK_EQ(syncs() + sim_stats().calls.event_record, 0);
    DESTROY(pool);
}

SIM_POOL_TEST(when_memory_is_short_it_goes_anywhere_after_the_device, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0,reuse=stream", BLOCK);
    for (int i = 0; i < 3; i++) free_while_in_use(pool, new_stream(), 0);
    size_t available;
    OK(weir_pool_available(pool, &available));
    CHECK_EQ(available, BLOCK);
    CHECK_EQ(syncs(), 2);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

SIM_POOL_TEST(a_sibling_gets_it_after_the_device_too, ON_GPU) {
    weir_pool *pool = new_pool_on_card(BLOCK, "reuse=stream"), *sibling = new_pool();
    free_while_in_use(pool, NULL, 0);
    use_briefly(sibling, BLOCK, NULL);
    DESTROY(pool);
    DESTROY(sibling);
}

SIM_POOL_TEST(the_headroom_is_worth_a_wait_for_the_device, ON_GPU) {
    weir_pool *pool = new_pool_on_card(4 * BLOCK, "reuse=stream,headroom=64MiB");
    for (int i = 0; i < 8; i++) free_while_in_use(pool, new_stream(), 0);
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, 2 * BLOCK);
    DESTROY(pool);
}

SIM_POOL_TEST(both_rules_share_one_pool_and_its_limit, ON_GPU) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0", 2 * BLOCK);
    CUstream stream = new_stream();
    void *owned = free_while_in_use(pool, stream, AS_PYTORCH);
    void *ordered = use_briefly(pool, BLOCK, stream);
    CHECK(!overlap(owned, BLOCK, ordered, BLOCK));
    CHECK(use_briefly(pool, BLOCK, new_stream()) == ordered);
    CHECK_EQ(syncs(), 0);
    use_briefly(pool, 2 * BLOCK, new_stream());
    DESTROY(pool);
}

SIM_POOL_TEST(a_warm_pool_makes_no_driver_call_for_a_stream_that_is_vouched_for, ON_GPU) {
    weir_pool *pool = new_pool(), *by_option = new_pool_with("reuse=stream");
    CUstream streams[] = {NULL, new_stream(), new_stream()};
    for (size_t i = 0; i < COUNT_OF(streams); i++) OK(weir_pool_attach_stream(by_option, streams[i]));
    for (int round = 0; round < 100; round++) {
        if (round == 2) CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
        OK(weir_tag_set(round % 2 ? "tagged" : NULL));
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            give(pool, take_with(pool, BLOCK, streams[i], AS_PYTORCH), WEIR_STREAM_OWN);
            give(by_option, take(by_option, BLOCK, streams[i]), streams[i]);
        }
    }
    CHECK_EQ(sim_stats().calls.total, 0);
    DESTROY(pool);
    DESTROY(by_option);
}

SIM_POOL_TEST(a_recorded_or_freeing_stream_delays_the_return_to_the_maker, ON_GPU) {
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        weir_pool *pool = new_pool_with("reuse=stream");
        CUstream maker = new_stream(), user = new_held_stream();
        void *block = take(pool, BLOCK, maker);
        work_on(block, BLOCK, user);
        if (is_recorded) OK(weir_pool_record_stream(pool, block, user));
        give(pool, block, is_recorded ? maker : user);
        void *second = take(pool, BLOCK, maker);
        CHECK(second != block);
        CU(sim.release_all());
        CHECK(use_briefly(pool, BLOCK, user) != block);
        CHECK(use_briefly(pool, BLOCK, maker) == block);
        give(pool, second, maker);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(a_block_may_outlive_its_stream_whose_handle_goes_to_another, ON_GPU) {
    weir_pool *pool = new_pool_with("reuse=stream");
    CUstream first = new_held_stream();
    void *freed = use_briefly(pool, BLOCK, first), *kept = take(pool, BLOCK, first);
    work_on(kept, BLOCK, first);
    destroy_stream(first);
    CUstream second = new_stream();
    CHECK(second == first && use_briefly(pool, BLOCK, second) != freed);
    destroy_stream(second);
    give(pool, kept, WEIR_STREAM_OWN);
    use_briefly(pool, 4 * BLOCK, new_stream());
    DESTROY(pool);
}

SIM_POOL_TEST(streams_that_come_and_go_fill_neither_the_card_nor_the_host, ON_GPU) {
    weir_pool *pool = new_pool_on_card(4 * GiB, "reuse=stream");
    size_t heap = 0;
    for (int i = 0; i < 40000; i++) {
        if (i == 20000) heap = mallinfo2().uordblks;
        CUstream stream = new_stream();
        use_briefly(pool, i % 100 ? KiB : 16 * MiB, stream);
        CU(cu.StreamSynchronize(stream));
        destroy_stream(stream);
    }
    CHECK_LE(mallinfo2().uordblks, heap + MiB);
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, backend_is(PLAIN) ? GiB : 640 * MiB);
    DESTROY(pool);
}

SIM_TEST(more_streams_than_are_kept_apart_stay_safe) {
    static CUstream streams[5000];
    weir_pool *pool = new_pool_with("reuse=stream");
    for (size_t i = 0; i < COUNT_OF(streams); i++) CU(cu.StreamCreate(&streams[i], 1));
    void *early = take(pool, KiB, streams[0]);
    for (size_t i = 0; i < 2 * COUNT_OF(streams); i++) {
        use_briefly(pool, KiB, streams[i % COUNT_OF(streams)]);
        if (i % 50 == 0) CU(cu.CtxSynchronize()); /* keeps the race detector quick */
    }
    give(pool, early, WEIR_STREAM_OWN);
    DESTROY(pool);
    for (size_t i = 0; i < COUNT_OF(streams); i++) CU(cu.StreamDestroy(streams[i]));
}

SIM_POOL_TEST(a_capture_reuses_its_own_blocks_and_no_older_one, ON_GPU) {
    weir_pool *pool = new_pool_with("reuse=stream");
    CUstream stream = new_stream(), reader = new_held_stream();
    void *older = take(pool, BLOCK, stream);
    begin_capture(stream);
    give(pool, older, WEIR_STREAM_OWN);
    void *scratch = use_briefly(pool, BLOCK, stream), *output = take(pool, BLOCK, stream);
    CHECK(scratch != older && output == scratch);
    graph graph = end_capture(stream);
    CHECK(use_briefly(pool, BLOCK, stream) == older);

    replay(graph, stream);
    CU(cu.StreamSynchronize(stream));
    work_on(output, BLOCK, reader);
    give(pool, output, WEIR_STREAM_OWN);
    destroy_graph(graph);
    CHECK(use_briefly(pool, BLOCK, new_stream()) != output);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

SIM_POOL_TEST(a_graph_that_outlives_its_pool_leaves_nothing, ON_GPU) {
    weir_pool *pool = new_pool_with("reuse=stream");
    graph graph = capture_block(pool, BLOCK, new_stream(), NULL);
    DESTROY(pool);
    replay(graph, NULL);
    destroy_graph(graph);
    CHECK_EQ(device_stats("cuda:0").reserved_bytes, 0);
}

SIM_POOL_TEST(an_announced_capture_is_not_synchronised, ON_GPU) {
    weir_pool *pool = new_pool_with("limit=%zu,reuse=stream", BLOCK);
    CUstream capturing = new_stream();
    use_briefly(pool, BLOCK, NULL);
    FAILS(weir_device_capture_end("cuda:0"), WRONG_STATE, "weir_device_capture_begin");
    FAILS(weir_device_capture_begin("host"), INVALID_ARGUMENT, "cuda:0");
    OK(weir_device_capture_begin("cuda:0"));
    begin_capture(capturing);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(refused(pool, BLOCK, new_stream()).pending_bytes, BLOCK);
    CHECK_HAS(weir_last_error(), "before a capture begins");
    destroy_graph(end_capture(capturing));
    OK(weir_device_capture_end("cuda:0"));
    use_briefly(pool, BLOCK, new_stream());
    DESTROY(pool);
}

SIM_POOL_TEST(a_patient_request_still_heeds_the_pools_wait, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    void *block;
    use_briefly(pool, BLOCK, new_held_stream());
    FAILS(weir_pool_alloc_with(pool, BLOCK, NULL, AS_PYTORCH, &block), OUT_OF_MEMORY, "wait=");
    DESTROY(pool);
}

POOL_TEST(what_is_refused, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *block;
    FAILS(weir_pool_alloc_with(pool, 1, NULL, 8, &block), INVALID_ARGUMENT, "WEIR_ALLOC_");
    FAILS(weir_pool_alloc(pool, 1, WEIR_STREAM_OWN, &block), INVALID_ARGUMENT, "for frees");
    FAILS(weir_pool_attach_stream(pool, WEIR_STREAM_OWN), INVALID_ARGUMENT, "");
    FAILS(weir_pool_check_options("cuda", "reuse=often"), INVALID_ARGUMENT, "any, stream");
    block = take(pool, 1, NULL);
    FAILS(weir_pool_record_stream(pool, block, WEIR_STREAM_OWN), INVALID_ARGUMENT, "for frees");
    give(pool, block, WEIR_STREAM_OWN);
    DESTROY(pool);
}

POOL_TEST(pools_without_streams_ignore_it, HOST | VIRTUAL) {
    weir_pool *pool = new_pool_with("limit=%zu,reuse=stream", BLOCK);
    give(pool, take_with(pool, BLOCK, some_stream(), AS_PYTORCH), WEIR_STREAM_OWN);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}
