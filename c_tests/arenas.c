/* Memory that graphs share. */
#include "support.h"

static weir_arena *new_arena(weir_pool *pool) {
    weir_arena *arena;
    OK(weir_arena_create(pool, "decode", &arena));
    return arena;
}

static void *take_from(weir_arena *arena, size_t bytes, weir_stream stream) {
    void *block;
    OK(weir_arena_alloc(arena, bytes, stream, &block));
    work_on(block, bytes, stream);
    return block;
}

static void check_empty_and_destroy(weir_pool *pool) {
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

static graph capture_layers(weir_pool *pool, weir_arena *arena, size_t bytes, CUstream stream) {
    begin_capture(stream);
    OK(weir_pool_join_arena(pool, arena, stream));
    void *input = take(pool, bytes, stream);
    for (int layer = 0; layer < 4; layer++) {
        void *output = take(pool, bytes, stream);
        work_on(input, bytes, stream), work_on(output, bytes, stream);
        give(pool, input, stream);
        input = output;
    }
    give(pool, input, stream);
    return end_capture(stream);
}

POOL_TEST(graphs_together_cost_the_largest_ones_peak, ON_GPU) {
    for (int largest_first = backend_is(PLAIN); largest_first < 2; largest_first++) {
        weir_pool *pool = new_pool();
        weir_arena *arena = new_arena(pool);
        CUstream streams[] = {new_stream(), new_stream()};
        graph graphs[20];
        for (size_t i = 0; i < 20; i++)
            graphs[i] = capture_layers(pool, arena, (largest_first ? 20 - i : i + 1) * PAGE, streams[i % 2]);
        size_t size;
        OK(weir_arena_size(arena, &size));
        CHECK_EQ(size, 40 * PAGE);
        CHECK_LE(reserved(pool), 41 * PAGE);
        OK(weir_arena_destroy(arena));
        for (size_t i = 0; i < 20; i++) {
            OK(weir_pool_trim(pool, 0));
            use_briefly(pool, BLOCK, streams[1]);
            for (size_t j = 20; j-- > i;) replay(graphs[j], streams[0]);
            CU(cu.StreamSynchronize(streams[0]));
            destroy_graph(graphs[i]);
        }
        check_empty_and_destroy(pool);
    }
}

enum { BRANCHES = 3, SLOTS = 12 };

/* Blocks are made, handed on, shared and freed on random branches. */
static graph capture_at_random(weir_pool *pool, weir_arena *arena, CUstream streams[BRANCHES], uint64_t *seed) {
    struct {
        void *start;
        size_t bytes;
        CUstream user;
    } blocks[SLOTS] = {{0}};
    begin_capture(streams[0]);
    if (arena) OK(weir_pool_join_arena(pool, arena, streams[0]));
    for (int i = 1; i < BRANCHES; i++) order_after(streams[i], streams[0]);
    for (int step = 0; step < 120 + SLOTS; step++) {
        __typeof__(*blocks) *b = &blocks[step < 120 ? random_below(seed, SLOTS) : (size_t)step - 120];
        CUstream other = streams[random_below(seed, BRANCHES)];
        if (b->start) {
            const uint64_t way = random_below(seed, 3);
            if (way) order_after(other, b->user), work_on(b->start, b->bytes, other);
            if (way == 2) OK(weir_pool_record_stream(pool, b->start, other));
            give(pool, b->start, way == 1 ? other : b->user);
            b->start = NULL;
        } else if (step < 120) {
            b->bytes = 1 + random_below(seed, 3 * MiB), b->user = other;
            b->start = take(pool, b->bytes, other);
            work_on(b->start, b->bytes, other);
        }
    }
    for (int i = 1; i < BRANCHES; i++) order_after(streams[0], streams[i]);
    return end_capture(streams[0]);
}

SIM_POOL_TEST(random_graphs_replay_in_every_order_without_a_race, ON_GPU) {
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    CUstream streams[] = {new_stream(), new_stream(), new_stream()};
    CU(sim.set_lag(5));
    for (uint64_t seed = 1, round = 0; round < 16; round++) {
        weir_pool *pool = new_pool_with(round % 4 == 3 ? "reuse=stream" : "reuse=any");
        weir_arena *arena = round % 4 ? new_arena(pool) : NULL;
        graph graphs[3];
        for (int i = 0; i < 3; i++) graphs[i] = capture_at_random(pool, arena, streams, &seed);
        if (round % 2) OK(weir_arena_destroy(arena));
        for (size_t i = 0; i < 3 * COUNT_OF(orders); i++) {
            replay(graphs[orders[i / 3][i % 3]], streams[0]);
            use_briefly(pool, 5 * MiB, streams[1]);
            CU(sim.step());
        }
        CU(cu.CtxSynchronize());
        for (int i = 0; i < 3; i++) destroy_graph(graphs[i]);
        if (round % 2 == 0) OK(weir_arena_destroy(arena));
        check_empty_and_destroy(pool);
    }
}

POOL_TEST(an_eager_block_goes_back_to_the_arena_alone, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=256MiB");
    weir_arena *arena = new_arena(pool);
    const weir_stream stream = some_stream();
    void *first = take_from(arena, BLOCK, stream);
    CHECK_EQ(pool_stats(pool).allocated_bytes, BLOCK);
    give(pool, first, stream);
    FAILS(weir_pool_free(pool, first, stream), INVALID_ARGUMENT, "already freed");
    OK(weir_pool_trim(pool, 0));
    CHECK(!overlap(first, BLOCK, use_briefly(pool, BLOCK, stream), BLOCK));
    void *second = take_from(arena, BLOCK, some_stream());
    CHECK(second == first);
    OK(weir_arena_destroy(arena));
    give(pool, second, WEIR_STREAM_ANY);
    check_empty_and_destroy(pool);
}

SIM_POOL_TEST(an_eager_free_is_waited_for_by_other_streams, ON_GPU) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0.05", BLOCK);
    weir_arena *arena = new_arena(pool);
    CUstream held = new_held_stream(), other = new_stream();
    void *first = take_from(arena, BLOCK, held), *second;
    give(pool, first, held);
    FAILS(weir_arena_alloc(arena, BLOCK, other, &second), OUT_OF_MEMORY, "");
    OK(weir_arena_destroy(arena));
    check_pending(pool);
    DESTROY(pool);
}

SIM_POOL_TEST(arenas_that_come_and_go_leave_nothing, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    for (int i = 0; i < 200; i++) {
        weir_arena *arena = new_arena(pool);
        graph graph = capture_layers(pool, arena, 4 * MiB, stream);
        OK(weir_arena_destroy(arena));
        destroy_graph(graph);
    }
    CHECK_LE(reserved(pool), 16 * MiB);
    CHECK_LE(sim_stats().calls.address_reserve, 4);
    check_empty_and_destroy(pool);
}

typedef struct tour {
    weir_arena *arena;
    size_t count, bytes, live_in_arena;
    char *end;
} tour;

static void look(const weir_range *range, void *user) {
    tour *seen = user;
    CHECK(range->address == (range->address == range->run_address ? range->address : seen->end));
    CHECK((char *)range->address >= seen->end);
    seen->end = (char *)range->address + range->bytes;
    seen->bytes += range->bytes;
    if (range->state != WEIR_RANGE_LIVE) return;
    seen->count++;
    CHECK_STR(range->tag, "kv");
    if (range->arena == seen->arena) seen->live_in_arena += range->requested_bytes;
}

POOL_TEST(a_checkpoint_is_restored_by_freeing_and_claiming, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=256MiB");
    weir_arena *arena = new_arena(pool);
    OK(weir_tag_set("kv"));
    give(pool, take_from(arena, BLOCK, NULL), NULL);
    char *outside = take(pool, 1000, NULL), *first = take_from(arena, MiB, NULL);
    char *second = take_from(arena, 3 * MiB + 5, NULL);
    give(pool, first, NULL), give(pool, second, NULL);
    OK(weir_arena_claim(arena, second, 3 * MiB + 5));
    FAILS(weir_arena_claim(arena, second - 512, 1024), INVALID_ARGUMENT, "not free");
    FAILS(weir_arena_claim(arena, first + 1, 1024), INVALID_ARGUMENT, "not free");
    FAILS(weir_arena_claim(arena, outside + 4096, 1024), INVALID_ARGUMENT, "not free");
    FAILS(weir_arena_claim(arena, first + GiB / 2, 1024), INVALID_ARGUMENT, "not free");
    FAILS(weir_arena_claim(arena, first, 0), INVALID_ARGUMENT, "0");
    FAILS(weir_arena_claim(arena, first, SIZE_MAX), INVALID_ARGUMENT, "PTRDIFF_MAX");
    char *third = take_from(arena, 2 * MiB, NULL);
    CHECK(!overlap(second, 3 * MiB + 5, third, 2 * MiB));

    tour seen = {.arena = arena};
    OK(weir_pool_visit(pool, look, &seen));
    CHECK_EQ(seen.count, 3);
    CHECK_EQ(seen.live_in_arena, 5 * MiB + 5);
    CHECK_EQ(seen.bytes, reserved(pool));
    give(pool, outside, NULL), give(pool, second, NULL), give(pool, third, NULL);
    OK(weir_arena_destroy(arena));
    check_empty_and_destroy(pool);
}

GPU_TEST(misuse_is_named) {
    weir_pool *pool = new_pool(), *other = new_pool();
    weir_arena *arena = new_arena(pool), *second = new_arena(pool);
    CUstream stream = new_stream();
    FAILS(weir_pool_join_arena(pool, arena, stream), WRONG_STATE, "not capturing");
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "\"decode\"");
    FAILS(weir_pool_visit(pool, NULL, NULL), INVALID_ARGUMENT, "visit");
    begin_capture(stream);
    FAILS(weir_pool_join_arena(other, arena, stream), INVALID_ARGUMENT, "belongs to");
    FAILS(weir_pool_join_arena(pool, NULL, stream), INVALID_ARGUMENT, "arena");
    OK(weir_pool_join_arena(pool, arena, stream));
    OK(weir_pool_join_arena(pool, arena, stream));
    FAILS(weir_pool_join_arena(pool, second, stream), WRONG_STATE, "another arena");
    destroy_graph(end_capture(stream));
    begin_capture(stream);
    use_briefly(pool, MiB, stream);
    FAILS(weir_pool_join_arena(pool, arena, stream), WRONG_STATE, "already used");
    destroy_graph(end_capture(stream));
    OK(weir_arena_destroy(arena));
    FAILS(weir_arena_destroy(arena), INVALID_ARGUMENT, "already destroyed");
    OK(weir_arena_destroy(second));
    OK(weir_arena_destroy(NULL));
    DESTROY(pool);
    DESTROY(other);
}

POOL_TEST(a_limit_on_growth_may_be_below_what_is_live, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=256MiB,wait=0");
    void *kept = take(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK, NULL);
    OK(weir_pool_limit_growth(pool, BLOCK / 2));
    CHECK_EQ(reserved(pool), BLOCK);
    CHECK_EQ(refused(pool, MiB, NULL).cause, WEIR_OOM_POOL_LIMIT);
    give(pool, kept, NULL);
    OK(weir_pool_trim(pool, 0));
    refused(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK / 2, NULL);
    DESTROY(pool);
}
