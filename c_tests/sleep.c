/* Tags that sleep and wake. */
#include "support.h"

#define KEEP WEIR_SLEEP_KEEP

static void *take_under(weir_pool *pool, const char *tag, size_t bytes, unsigned char value, weir_stream stream) {
    OK(weir_tag_set(tag));
    void *block = take(pool, bytes, stream);
    OK(weir_tag_set(NULL));
    stamp(block, bytes, value, stream);
    return block;
}

static weir_stats stats_of(weir_pool *pool, const char *tag) {
    weir_stats stats;
    OK(weir_pool_tag_stats(pool, tag, &stats, sizeof stats));
    return stats;
}

POOL_TEST(a_tag_gives_up_its_memory_and_gets_its_contents_back, PAGED) {
    weir_pool *pool = new_pool_with("limit=256MiB");
    weir_stream stream = some_stream();
    const size_t sizes[] = {100, 3 * MiB, 700 * KiB, 40 * MiB + 1};
    void *own[4], *others[4];
    size_t total = 0;
    OK(weir_pool_set_apart(pool, "model"));
    OK(weir_pool_set_apart(pool, "model"));
    for (unsigned char i = 0; i < 4; i++) {
        own[i] = take_under(pool, i % 2 ? "model/layer" : "model", sizes[i], 1 + i, stream);
        others[i] = take_under(pool, "models", 1000, 11 + i, stream);
        total += sizes[i];
    }
    for (int round = 0; round < 3; round++) {
        for (int twice = 0; twice < 2; twice++) OK(weir_pool_sleep(pool, "model", KEEP));
        if (round > 0) OK(weir_pool_trim(pool, 0));
        CHECK_EQ(reserved(pool), PAGE);
        CHECK_EQ(pool_stats(pool).allocated_bytes, 4000);
        CHECK_EQ(pool_stats(pool).asleep_bytes, total);
        CHECK_EQ(device_stats(backend->device).asleep_bytes, total);
        CHECK_EQ(stats_of(pool, "model/layer").asleep_bytes, sizes[1] + sizes[3]);
        CHECK_EQ(stats_of(pool, "model").allocated_bytes, 0);
        check_books();
        use_briefly(pool, 254 * MiB, stream);
        for (int twice = 0; twice < 2; twice++) OK(weir_pool_wake(pool, "model"));
        CHECK_EQ(pool_stats(pool).allocated_bytes, total + 4000);
        CHECK_EQ(pool_stats(pool).asleep_bytes, 0);
        for (unsigned char i = 0; i < 4; i++) check_stamp(own[i], sizes[i], 1 + i), check_stamp(others[i], 1000, 11 + i);
    }
    for (int i = 0; i < 4; i++) give(pool, own[i], stream), give(pool, others[i], stream);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

POOL_TEST(a_wake_that_does_not_fit_leaves_all_asleep_and_whole, PAGED) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    OK(weir_pool_set_apart(pool, "model/weights"));
    OK(weir_pool_set_apart(pool, "model/cache"));
    void *weights = take_under(pool, "model/weights", 30 * MiB, 7, NULL);
    void *cache = take_under(pool, "model/cache", 20 * MiB, 8, NULL);
    OK(weir_pool_sleep(pool, "model", KEEP));
    void *rival = take(pool, 24 * MiB, NULL);
    FAILS(weir_pool_wake(pool, "model"), OUT_OF_MEMORY, "50.00 MiB are asleep");
    CHECK_EQ(last_oom().shortfall_bytes, 10 * MiB);
    CHECK_EQ(pool_stats(pool).asleep_bytes, 50 * MiB);
    CHECK_EQ(reserved(pool), 24 * MiB);
    OK(weir_pool_wake(pool, "model/weights"));
    give(pool, rival, NULL);
    OK(weir_pool_wake(pool, "model"));
    check_stamp(weights, 30 * MiB, 7), check_stamp(cache, 20 * MiB, 8);
    give(pool, weights, NULL), give(pool, cache, NULL);
    DESTROY(pool);
}

POOL_TEST(a_sleeping_block_can_be_freed_but_none_made, PAGED) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    void *block;
    OK(weir_pool_set_apart(pool, "model"));
    void *first = take_under(pool, "model", 20 * MiB, 1, NULL), *second = take_under(pool, "model", 10 * MiB, 2, NULL);
    OK(weir_pool_sleep(pool, "model", KEEP));
    OK(weir_tag_set("model/more"));
    FAILS(weir_pool_alloc(pool, 1, NULL, &block), WRONG_STATE, "\"model\" is asleep");
    FAILS(weir_pool_reserve(pool, 1, &block), WRONG_STATE, "\"model\" is asleep");
    OK(weir_tag_set(NULL));
    give(pool, first, NULL);
    CHECK_EQ(pool_stats(pool).asleep_bytes, 10 * MiB);
    OK(weir_pool_wake(pool, "model"));
    CHECK_EQ(reserved(pool), 10 * MiB);
    check_stamp(second, 10 * MiB, 2);
    OK(weir_pool_sleep(pool, "model", KEEP));
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "1 live block of 10.00 MiB");
    give(pool, second, NULL);
    DESTROY(pool);
}

POOL_TEST(bad_calls_say_what_is_wrong, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    FAILS(weir_pool_set_apart(pool, NULL), INVALID_ARGUMENT, "tag");
    FAILS(weir_pool_sleep(NULL, "a", KEEP), INVALID_ARGUMENT, "pool");
    FAILS(weir_pool_sleep(pool, "a", 2), INVALID_ARGUMENT, "WEIR_SLEEP_KEEP");
    if (backend_is(PAGED)) {
        FAILS(weir_pool_set_apart(pool, ""), INVALID_ARGUMENT, "empty");
        FAILS(weir_pool_sleep(pool, "a", KEEP), NOT_FOUND, "weir_pool_set_apart");
        FAILS(weir_pool_wake(pool, "a"), NOT_FOUND, "weir_pool_set_apart");
    } else {
        FAILS(weir_pool_set_apart(pool, "a"), UNAVAILABLE, "backend=mapped");
    }
    DESTROY(pool);
}

SIM_TEST(queued_work_finishes_first_and_a_cycle_takes_few_calls) {
    weir_pool *pool = new_pool();
    CUstream stream = new_held_stream();
    void *blocks[200];
    OK(weir_pool_set_apart(pool, "model"));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take_under(pool, "model", MiB, 1, stream);
    const uint64_t pages = sim_stats().live_handles;
    for (weir_sleep_mode mode = 0; mode < 2; mode++) {
        CU(sim.reset_stats(0));
        OK(weir_pool_sleep(pool, "model", mode));
        CHECK_EQ(sim_stats().physical_bytes, 0);
        OK(weir_pool_wake(pool, "model"));
        const simcuda_calls calls = sim_stats().calls;
        CHECK_LE(calls.create, pages);
        CHECK_EQ(calls.map, calls.create);
        CHECK_EQ(calls.unmap + calls.set_access, 2);
    }
    CU(sim.reset_stats(0));
    OK(weir_pool_wake(pool, "model"));
    CHECK_EQ(sim_stats().calls.total, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], stream);
    DESTROY(pool);
}

SIM_TEST(graphs_replay_after_a_wake_and_no_capture_is_ended) {
    for (int rule = 0; rule < 2; rule++) {
        weir_pool *pool = new_pool_with("limit=128MiB,reuse=%s", rule ? "stream" : "any");
        CUstream stream = new_stream(), other = new_stream();
        weir_arena *arena;
        graph graphs[2][2];
        const char *tags[] = {"a", "b"};
        OK(weir_arena_create(pool, "shared by both", &arena));
        for (int model = 0; model < 2; model++) {
            OK(weir_pool_set_apart(pool, tags[model]));
            OK(weir_tag_set(tags[model]));
            graphs[model][0] = capture_block(pool, 10 * MiB, stream, &(void *){NULL});
            begin_capture(stream);
            OK(weir_pool_join_arena(pool, arena, stream));
            use_briefly(pool, 20 * MiB, stream);
            FAILS(weir_pool_sleep(pool, tags[model], KEEP), WRONG_STATE, "capture");
            graphs[model][1] = end_capture(stream);
            /* What a graph holds is no eager block's, even of its own tag. */
            void *eager = take(pool, 10 * MiB, other);
            work_on(eager, 10 * MiB, other), replay(graphs[model][0], stream);
            give(pool, eager, other);
        }
        OK(weir_tag_set(NULL));
        OK(weir_arena_destroy(arena));
        for (int turn = 0; turn < 4; turn++) {
            OK(weir_pool_sleep(pool, tags[turn % 2], turn / 2 ? KEEP : WEIR_SLEEP_DISCARD));
            OK(weir_pool_trim(pool, 0));
            CHECK_EQ(reserved(pool), 30 * MiB);
            replay(graphs[1 - turn % 2][0], stream), replay(graphs[1 - turn % 2][1], stream);
            OK(weir_pool_wake(pool, tags[turn % 2]));
            replay(graphs[turn % 2][0], stream), replay(graphs[turn % 2][1], stream);
        }
        CU(cu.CtxSynchronize());
        for (int i = 0; i < 4; i++) destroy_graph(graphs[i / 2][i % 2]);
        OK(weir_pool_trim(pool, 0));
        CHECK_EQ(reserved(pool), 0);
        DESTROY(pool);
    }
}

SIM_TEST(what_a_tag_has_freed_serves_the_whole_pool) {
    for (int rule = 0; rule < 2; rule++) {
        weir_pool *pool = new_pool_with("limit=32MiB,reuse=%s", rule ? "stream" : "any");
        CUstream streams[] = {new_stream(), NULL, new_stream()};
        CU(sim.set_lag(1000));
        OK(weir_pool_set_apart(pool, "a"));
        OK(weir_pool_set_apart(pool, "b"));
        for (int turn = 0; turn < 27; turn++) {
            OK(weir_tag_set((const char *[]){"a", "b", NULL}[turn % 3]));
            use_briefly(pool, BLOCK, streams[turn / 3 % 3]);
            use_briefly(pool, BLOCK, streams[turn / 9]);
        }
        DESTROY(pool);
    }
}

static bool put_other_to_sleep(weir_pool *pool, size_t bytes, void *tag) {
    return bytes > 0 && weir_pool_sleep(pool, tag, KEEP) == WEIR_OK;
}

POOL_TEST(a_handler_may_put_another_tag_to_sleep, PAGED) {
    weir_pool *pool = new_pool_with("limit=48MiB");
    OK(weir_pool_set_apart(pool, "a"));
    OK(weir_pool_set_apart(pool, "b"));
    void *a = take_under(pool, "a", BLOCK, 1, NULL);
    OK(weir_pool_on_oom(pool, put_other_to_sleep, "a"));
    void *b = take_under(pool, "b", BLOCK, 2, NULL);
    OK(weir_pool_on_oom(pool, put_other_to_sleep, "b"));
    OK(weir_pool_wake(pool, "a"));
    check_stamp(a, BLOCK, 1);
    give(pool, a, NULL), give(pool, b, NULL);
    DESTROY(pool);
}
