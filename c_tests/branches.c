/* Blocks that cross between the streams of one capture, and graphs that come and go. */
#include "support.h"

static void pass_block_to_side(weir_pool *pool, CUstream stream, CUstream side, bool records) {
    void *block = take(pool, BLOCK, stream);
    work_on(block, BLOCK, stream);
    order_after(side, stream);
    work_on(block, BLOCK, side);
    if (records) OK(weir_pool_record_stream(pool, block, side));
    give(pool, block, records ? stream : side);
}

static void cross_at_each_layer(bool records, const char *options) {
    weir_pool *pool = new_pool_with("%s", options);
    CUstream stream = new_stream(), side = new_stream();
    begin_capture(stream);
    for (int layer = 0; layer < 40; layer++) {
        pass_block_to_side(pool, stream, side, records);
        order_after(stream, side);
    }
    graph graph = end_capture(stream);
    CHECK_EQ(reserved(pool), BLOCK);
    replay(graph, stream);
    destroy_graph(graph);
    DESTROY(pool);
}

POOL_TEST(a_block_freed_on_a_side_stream_comes_back, ON_GPU) { cross_at_each_layer(false, ""); }
POOL_TEST(so_does_a_recorded_one, ON_GPU) { cross_at_each_layer(true, ""); }
POOL_TEST(and_one_that_stays_on_its_stream, ON_GPU) { cross_at_each_layer(true, "reuse=stream"); }

/* Each layer has a block on the side stream while it makes another, so the peak is two. */
static void work_beside_the_side_stream(bool has_arena, bool records, const char *options) {
    weir_pool *pool = new_pool_with("%s", options);
    weir_arena *arena = NULL;
    CUstream stream = new_stream(), side = new_stream();
    if (has_arena) OK(weir_arena_create(pool, NULL, &arena));
    begin_capture(stream);
    if (has_arena) OK(weir_pool_join_arena(pool, arena, stream));
    for (int layer = 0; layer < 12; layer++) {
        pass_block_to_side(pool, stream, side, records);
        use_briefly(pool, BLOCK, stream);
        order_after(stream, side);
    }
    graph graph = end_capture(stream);
    CHECK_EQ(reserved(pool), 2 * BLOCK);
    replay(graph, stream);
    destroy_graph(graph);
    OK(weir_arena_destroy(arena));
    DESTROY(pool);
}

POOL_TEST(a_later_free_on_the_side_does_not_hold_up_an_earlier_one, ON_GPU) {
    work_beside_the_side_stream(false, false, "");
    work_beside_the_side_stream(false, true, "");
    work_beside_the_side_stream(false, true, "reuse=stream");
}

POOL_TEST(nor_in_an_arena, ON_GPU) {
    work_beside_the_side_stream(true, true, "");
    work_beside_the_side_stream(true, true, "reuse=stream");
    work_beside_the_side_stream(true, false, "");
}

enum { BRANCHES = 3, PER_LAYER = 5 };

typedef struct {
    void *start;
    size_t bytes;
    CUstream holder;
} held_block;

/* Blocks are made, passed on and freed on any of the streams, which all meet at the end. */
static void random_layer(weir_pool *pool, CUstream streams[BRANCHES], bool varies, uint64_t *seed) {
    held_block blocks[PER_LAYER];
    for (size_t made = 0, live = 0; made < PER_LAYER || live > 0;) {
        CUstream stream = streams[random_below(seed, BRANCHES)];
        held_block *block = &blocks[random_below(seed, live + (made < PER_LAYER))];
        if (block == &blocks[live]) {
            const size_t most = varies ? BLOCK >> random_below(seed, 12) : 0;
            const size_t bytes = varies ? 1 + random_below(seed, most) : BLOCK;
            *block = (held_block){take(pool, bytes, stream), bytes, stream};
            made++, live++;
        }
        if (stream != block->holder) order_after(stream, block->holder);
        work_on(block->start, block->bytes, stream);
        switch (random_below(seed, 4)) {
        case 0:
            OK(weir_pool_record_stream(pool, block->start, stream));
            give(pool, block->start, block->holder);
            *block = blocks[--live];
            break;
        case 1:
            give(pool, block->start, stream);
            *block = blocks[--live];
            break;
        default: block->holder = stream;
        }
    }
    for (size_t i = 1; i < BRANCHES; i++) order_after(streams[0], streams[i]);
}

static graph random_graph(weir_pool *pool, weir_arena *arena, CUstream streams[BRANCHES],
                          bool varies, uint64_t *seed) {
    begin_capture(streams[0]);
    if (arena) OK(weir_pool_join_arena(pool, arena, streams[0]));
    for (int layer = 0; layer < 20; layer++) {
        for (size_t i = 1; i < BRANCHES; i++) order_after(streams[i], streams[0]);
        random_layer(pool, streams, varies, seed);
    }
    return end_capture(streams[0]);
}

/* The race detector judges the replay. */
static size_t cost_of_random_graph(uint64_t seed, const char *options, bool has_arena,
                                   bool varies) {
    CUstream streams[BRANCHES] = {new_stream(), new_stream(), new_stream()};
    weir_pool *pool = new_pool_with("%s", options);
    weir_arena *arena = NULL;
    if (has_arena) OK(weir_arena_create(pool, NULL, &arena));
    graph graph = random_graph(pool, arena, streams, varies, &seed);
    const size_t cost = reserved(pool);
    replay(graph, streams[0]);
    destroy_graph(graph);
    OK(weir_arena_destroy(arena));
    DESTROY(pool);
    return cost;
}

POOL_TEST(any_graph_costs_no_more_than_one_of_its_layers, ON_GPU) {
    for (uint64_t seed = 1; seed <= 240; seed++) {
        const bool has_arena = seed & 1, varies = seed & 2, is_owned = seed & 4;
        /* Under that rule each stream keeps its own. */
        const size_t most = (is_owned ? BRANCHES : 1) * PER_LAYER * BLOCK;
        const char *options = is_owned ? "reuse=stream" : "";
        CHECK_LE(cost_of_random_graph(seed, options, has_arena, varies), most);
    }
}

/* Pages move under the graphs that come and go here, and some graphs are of a tag that sleeps. */
SIM_POOL_TEST(random_graphs_share_a_tight_pool_with_eager_work, ON_GPU) {
    CUstream streams[BRANCHES] = {new_stream(), new_stream(), new_stream()};
    for (uint64_t round = 1; round <= 24; round++) {
        const bool sleeps = round & 1 && !backend_is(PLAIN), has_arena = round & 2;
        const size_t layers_held = backend_is(PLAIN) ? 7 : 4;
        weir_pool *pool = new_pool_with("limit=%zu", layers_held * PER_LAYER * BLOCK);
        weir_arena *arena = NULL;
        if (sleeps) OK(weir_pool_set_apart(pool, "model"));
        if (has_arena) OK(weir_arena_create(pool, NULL, &arena));
        graph graphs[2];
        for (uint64_t turn = 0, seed = round; turn < 8; turn++) {
            if (turn >= 2) destroy_graph(graphs[turn % 2]);
            OK(weir_tag_set("model"));
            graphs[turn % 2] = random_graph(pool, arena, streams, turn % 3, &seed);
            OK(weir_tag_set(NULL));
            for (uint64_t i = 0; i <= turn && i < 2; i++) replay(graphs[i], streams[0]);
            for (int i = 0; i < 3; i++) random_layer(pool, streams, i, &seed);
            CU(cu.CtxSynchronize());
            if (!sleeps) continue;
            OK(weir_pool_sleep(pool, "model", WEIR_SLEEP_DISCARD));
            random_layer(pool, streams, false, &seed);
            OK(weir_pool_wake(pool, "model"));
        }
        destroy_graph(graphs[0]), destroy_graph(graphs[1]);
        OK(weir_arena_destroy(arena));
        OK(weir_pool_trim(pool, 0));
        CHECK_EQ(reserved(pool), 0);
        DESTROY(pool);
    }
}

POOL_TEST(not_before_the_join_nor_on_no_evidence, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream(), side = new_stream();
    begin_capture(stream);
    order_after(side, stream);
    void *unseen = take(pool, BLOCK, side);
    give(pool, unseen, side);
    order_after(stream, side);
    void *first = take(pool, BLOCK, stream);
    CHECK(first != unseen);
    work_on(first, BLOCK, stream);
    order_after(side, stream);
    work_on(first, BLOCK, side);
    give(pool, first, side);
    CHECK(use_briefly(pool, BLOCK, stream) != first);
    order_after(stream, side);
    destroy_graph(end_capture(stream));
    DESTROY(pool);
}

SIM_POOL_TEST(a_destroyed_graphs_memory_is_there_for_the_next_request, ON_GPU) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream stream = new_stream();
    for (int i = 0; i < 100; i++) {
        graph graph = capture_block(pool, BLOCK, stream, NULL);
        replay(graph, stream);
        CU(cu.GraphExecDestroy(graph.executable));
        CU(cu.GraphDestroy(graph.captured));
        use_briefly(pool, BLOCK, stream);
        CU(cu.StreamSynchronize(stream));
        OK(weir_pool_trim(pool, 0));
    }
    DESTROY(pool);
}
