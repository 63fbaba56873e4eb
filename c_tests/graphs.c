/* Memory that CUDA graphs use: what they take, how long they keep it, and who may share it. */
#include "support.h"

/* The one-block pool's memory is a graph's: it survives a trim and goes to nobody else. */
#define check_held(pool) check_held_at(HERE, pool)
static void check_held_at(const char *file, int line, weir_pool *pool) {
    OK(weir_pool_trim(pool, 0));
    check_equal(file, line, "reserved", reserved(pool), BLOCK);
    uint64_t graph_bytes = refused_at(file, line, pool, BLOCK, NULL).graph_bytes;
    check_equal(file, line, "graph_bytes", graph_bytes, BLOCK);
}

static void check_returned_and_destroy(weir_pool *pool) {
    use_briefly(pool, BLOCK, NULL);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

POOL_TEST(a_graph_costs_its_peak_not_its_sum, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    begin_capture(stream);
    void *input = take(pool, BLOCK, stream);
    stamp(input, BLOCK, 42, stream);
    for (int layer = 0; layer < 50; layer++) {
        void *output = take(pool, BLOCK, stream);
        CU(cu.MemcpyAsync(ADDRESS(output), ADDRESS(input), BLOCK, stream));
        stamp(input, BLOCK, 0, stream);
        give(pool, input, stream);
        input = output;
    }
    graph graph = end_capture(stream);
    CHECK_LE(reserved(pool), 2 * BLOCK + 2 * PAGE);
    for (int i = 0; i < 3; i++) {
        stamp(input, BLOCK, 1, stream);
        replay(graph, stream);
        check_stamp(input, BLOCK, 42);
    }
    give(pool, input, stream);
    destroy_graph(graph);
    DESTROY(pool);
}

POOL_TEST(a_capture_splits_and_joins_its_own_frees, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    begin_capture(stream);
    use_briefly(pool, BLOCK, stream);
    void *parts[4];
    for (size_t i = 0; i < 4; i++) parts[i] = take(pool, BLOCK / 4, stream);
    for (size_t i = 0; i < 4; i++) give(pool, parts[i], stream);
    use_briefly(pool, BLOCK, stream);
    graph graph = end_capture(stream);
    replay(graph, stream);
    destroy_graph(graph);
    check_returned_and_destroy(pool);
}

POOL_TEST(memory_is_held_until_the_graph_and_its_executables_are_gone, WITH_DRIVER) {
    CUstream streams[] = {new_stream(), CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < 2; i++) {
        weir_pool *pool = new_pool_with("limit=%zu,wait=3600", BLOCK);
        graph whole = capture_block(pool, BLOCK, streams[i], NULL);
        graph parts[] = {{whole.captured, NULL}, {NULL, whole.executable}};
        CHECK_EQ(pool_stats(pool).live_blocks, 0);
        check_held(pool);
        refused(pool, BLOCK, streams[i]);
        FAILS(weir_pool_set_limit(pool, 0), WRONG_STATE, "");
        replay(whole, streams[i]);
        destroy_graph(parts[i]);
        check_held(pool);
        destroy_graph(parts[1 - i]);
        check_returned_and_destroy(pool);
    }
}

SIM_POOL_TEST(a_launch_that_outlasts_its_graph_keeps_the_memory, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    graph graph = capture_block(pool, BLOCK, new_stream(), NULL);
    replay(graph, new_held_stream());
    destroy_graph(graph);
    refused(pool, BLOCK, NULL);
    CU(sim.release_all());
    CU(sim.drain());
    check_returned_and_destroy(pool);
}

POOL_TEST(a_block_from_a_capture_stays_held_when_freed_later, WITH_DRIVER) {
    weir_stream frees[] = {NULL, new_stream(), WEIR_STREAM_ANY};
    for (size_t i = 0; i < COUNT_OF(frees); i++) {
        weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
        CUstream stream = new_stream();
        begin_capture(stream);
        void *block = take(pool, BLOCK, stream);
        work_on(block, BLOCK, stream);
        graph graph = end_capture(stream);
        give(pool, block, frees[i]);
        check_held(pool);
        replay(graph, stream);
        destroy_graph(graph);
        check_returned_and_destroy(pool);
    }
}

SIM_POOL_TEST(a_late_free_is_ordered_after_its_stream_as_well_as_the_graph, WITH_DRIVER) {
    for (int graph_goes_first = 0; graph_goes_first < 2; graph_goes_first++) {
        weir_pool *pool = new_one_block_pool();
        CUstream stream = new_stream(), busy = new_held_stream();
        begin_capture(stream);
        void *block = take(pool, BLOCK, stream);
        graph graph = end_capture(stream);
        if (graph_goes_first) destroy_graph(graph);
        work_on(block, BLOCK, busy);
        give(pool, block, busy);
        if (!graph_goes_first) destroy_graph(graph);
        check_pending(pool);
        DESTROY(pool);
    }
}

POOL_TEST(an_older_block_freed_in_a_capture_is_held, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream stream = new_stream();
    void *block = take(pool, BLOCK, stream);
    begin_capture(stream);
    work_on(block, BLOCK, stream);
    give(pool, block, stream);
    graph graph = end_capture(stream);
    check_held(pool);
    replay(graph, stream);
    destroy_graph(graph);
    check_returned_and_destroy(pool);
}

POOL_TEST(a_block_from_before_and_after_a_capture_is_not_held, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream stream = new_stream();
    void *block = take(pool, BLOCK, stream);
    begin_capture(stream);
    work_on(block, BLOCK, stream);
    graph graph = end_capture(stream);
    give(pool, block, stream);
    check_returned_and_destroy(pool);
    destroy_graph(graph);
}

POOL_TEST(one_owners_free_in_a_capture_holds_a_shared_block, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream stream = new_stream();
    void *block = take(pool, BLOCK, stream);
    OK(weir_pool_retain(pool, block));
    begin_capture(stream);
    work_on(block, BLOCK, stream);
    give(pool, block, stream);
    graph graph = end_capture(stream);
    give(pool, block, NULL);
    check_held(pool);
    replay(graph, stream);
    destroy_graph(graph);
    check_returned_and_destroy(pool);
}

POOL_TEST(a_block_that_passes_between_graphs_waits_for_both, WITH_DRIVER) {
    for (size_t first_to_go = 0; first_to_go < 2; first_to_go++) {
        weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
        CUstream stream = new_stream();
        graph graphs[2];
        begin_capture(stream);
        void *block = take(pool, BLOCK, stream);
        work_on(block, BLOCK, stream);
        graphs[0] = end_capture(stream);
        begin_capture(stream);
        work_on(block, BLOCK, stream);
        give(pool, block, stream);
        graphs[1] = end_capture(stream);
        destroy_graph(graphs[first_to_go]);
        check_held(pool);
        replay(graphs[1 - first_to_go], stream);
        destroy_graph(graphs[1 - first_to_go]);
        check_returned_and_destroy(pool);
    }
}

/* A graph may be launched on any stream, beside the work that was queued before its capture. */
SIM_POOL_TEST(a_capture_does_not_take_its_streams_earlier_frees, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_held_stream();
    void *earlier = use_briefly(pool, BLOCK, stream), *captured;
    graph graph = capture_block(pool, BLOCK, stream, &captured);
    CHECK(!overlap(earlier, BLOCK, captured, BLOCK));
    replay(graph, new_stream());
    destroy_graph(graph);
    DESTROY(pool);
}

POOL_TEST(a_capture_takes_memory_that_is_finished_with, WITH_DRIVER) {
    CUstream stream = new_stream(), users[] = {stream, new_stream(), NULL};
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        weir_pool *pool = new_one_block_pool();
        use_briefly(pool, BLOCK, users[i]);
        CU(cu.CtxSynchronize());
        destroy_graph(capture_block(pool, BLOCK, stream, NULL));
        DESTROY(pool);
    }
}

POOL_TEST(graphs_and_eager_work_run_side_by_side, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    CUstream capturing = new_stream(), launchers[3];
    graph graphs[3];
    for (size_t i = 0; i < 3; i++) {
        launchers[i] = new_stream();
        graphs[i] = capture_block(pool, 1000 + i * 3 * MiB, capturing, NULL);
    }
    uint64_t seed = 11;
    for (int step = 0; step < 200; step++) {
        replay(graphs[step % 3], launchers[step % 3]);
        size_t bytes = 1 + random_below(&seed, step % 2 ? 40 * MiB : MiB);
        use_briefly(pool, bytes, step % 5 ? capturing : NULL);
        if (step % 20 == 0) OK(weir_pool_trim(pool, 0));
    }
    for (size_t i = 0; i < 3; i++) destroy_graph(graphs[i]);
    use_briefly(pool, 64 * MiB, NULL);
    DESTROY(pool);
}

/* The pages under the graph's block have had two addresses; it must keep the ones it was given. */
SIM_POOL_TEST(a_graph_keeps_pages_that_have_moved, MAPPED) {
    weir_pool *pool = new_pool_with("limit=%zu", 4 * BLOCK);
    CUstream stream = new_stream();
    void *blocks[4];
    for (size_t i = 0; i < 4; i++) blocks[i] = take(pool, BLOCK, NULL);
    give(pool, blocks[0], NULL);
    give(pool, blocks[2], NULL);
    use_briefly(pool, 2 * BLOCK, NULL);
    graph graph = capture_block(pool, 2 * BLOCK, stream, NULL);
    refused(pool, PAGE, NULL);
    give(pool, blocks[1], NULL);
    give(pool, blocks[3], NULL);
    replay(graph, stream);
    use_briefly(pool, 2 * BLOCK, NULL);
    OK(weir_pool_trim(pool, 0));
    replay(graph, stream);
    destroy_graph(graph);
    DESTROY(pool);
}

POOL_TEST(parallel_branches_do_not_share_memory, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    CUstream trunk = new_stream(), branch = new_stream();
    begin_capture(trunk);
    order_after(branch, trunk);
    void *on_trunk = use_briefly(pool, BLOCK, trunk), *on_branch = use_briefly(pool, BLOCK, branch);
    CHECK(!overlap(on_trunk, BLOCK, on_branch, BLOCK));

    void *shared = take(pool, BLOCK, trunk);
    order_after(branch, trunk);
    OK(weir_pool_record_stream(pool, shared, branch));
    work_on(shared, BLOCK, branch);
    give(pool, shared, trunk);
    CHECK(!overlap(use_briefly(pool, BLOCK, trunk), BLOCK, shared, BLOCK));
    order_after(trunk, branch);
    graph graph = end_capture(trunk);
    replay(graph, trunk);
    destroy_graph(graph);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

POOL_TEST(captures_in_progress_together_do_not_share_memory, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    CUstream streams[] = {new_stream(), new_stream()};
    for (size_t i = 0; i < 2; i++) CU(cu.StreamBeginCapture(streams[i], CAPTURE_RELAXED));
    void *first = use_briefly(pool, MiB, streams[0]), *second = use_briefly(pool, MiB, streams[1]);
    CHECK(!overlap(first, MiB, second, MiB));
    graph graphs[] = {end_capture(streams[0]), end_capture(streams[1])};
    for (size_t i = 0; i < 2; i++) destroy_graph(graphs[i]);
    DESTROY(pool);
}

/* The test breaks a rule on purpose, which the simulator need not print. */
static void need_quiet_gpu(void) {
    setenv("SIMCUDA_QUIET", "1", 1);
    need_gpu();
}

static void break_capture(CUstream stream) {
    CHECK(cu.StreamSynchronize(stream) != 0);
    if (on_sim()) sim.clear_violations();
}

static void end_broken_capture(CUstream stream) {
    graph none = {NULL, NULL};
    CHECK(cu.StreamEndCapture(stream, &none.captured) != 0);
    destroy_graph(none);
}

/* An exception in the middle of a capture frees blocks before the capture ends, or after. */
DECLARE_TEST(an_abandoned_capture_gives_everything_back, WITH_DRIVER, need_quiet_gpu) {
    weir_pool *pool = new_pool_with("limit=%zu", BLOCK);
    CUstream stream = new_stream();
    void *older = take(pool, PAGE, stream);
    begin_capture(stream);
    void *unwound = take(pool, PAGE, stream), *survivor = take(pool, PAGE, stream), *late;
    use_briefly(pool, PAGE, stream);
    if (on_sim()) CHECK_EQ(sim.violations(), 0);
    break_capture(stream);
    give(pool, unwound, stream);
    give(pool, older, stream);
    if (weir_pool_alloc(pool, PAGE, stream, &late) == WEIR_OK) give(pool, late, stream);
    end_broken_capture(stream);
    give(pool, survivor, stream);
    check_returned_and_destroy(pool);
}

SIM_POOL_TEST(a_capture_whose_stream_is_destroyed_gives_everything_back, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    CU(cu.StreamBeginCapture(stream, CAPTURE_RELAXED));
    use_briefly(pool, BLOCK, stream);
    destroy_stream(stream);
    CU(sim.drain());
    check_returned_and_destroy(pool);
}

SIM_POOL_TEST(graphs_that_come_and_go_do_not_grow_the_pool, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    for (int i = 0; i < 300; i++) {
        graph graph = capture_block(pool, BLOCK, stream, NULL);
        replay(graph, stream);
        destroy_graph(graph);
    }
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, 2 * BLOCK);
    CHECK_LE(sim_stats().live_events, 20);
    DESTROY(pool);
}

POOL_TEST(a_destroyed_pools_memory_follows_its_graph, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    CUstream stream = new_stream();
    graph graph = capture_block(pool, BLOCK, stream, NULL);
    use_briefly(pool, 4 * BLOCK, NULL);
    DESTROY(pool);
    CHECK_EQ(device_stats(backend->device).reserved_bytes, BLOCK);
    check_books();
    replay(graph, stream);
    destroy_graph(graph);
    CHECK_EQ(device_stats(backend->device).reserved_bytes, 0);
}

SIM_POOL_TEST(siblings_get_a_graphs_memory_only_once_it_is_gone, ON_GPU) {
    for (int owner_goes = 0; owner_goes < 2; owner_goes++) {
        weir_pool *pool = new_pool_on_card(BLOCK, "wait=3600"), *owner = new_pool();
        CUstream stream = new_stream();
        graph graph = capture_block(owner, BLOCK, stream, NULL);
        if (owner_goes) DESTROY(owner);
        CHECK_EQ(refused(pool, BLOCK, NULL).foreign_bytes, 0);
        replay(graph, stream);
        destroy_graph(graph);
        check_returned_and_destroy(pool);
        if (!owner_goes) DESTROY(owner);
    }
}

SIM_POOL_TEST(an_older_block_is_no_scratch_for_the_capture_that_frees_it, ON_GPU) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    begin_capture(stream);
    void *of_another_graph = take(pool, BLOCK, stream);
    destroy_graph(end_capture(stream));
    void *older = take(pool, BLOCK, stream);
    begin_capture(stream);
    give(pool, older, stream), give(pool, of_another_graph, stream);
    void *scratch = use_briefly(pool, BLOCK, stream);
    CHECK(scratch != older && scratch != of_another_graph);
    destroy_graph(end_capture(stream));
    DESTROY(pool);
}

SIM_POOL_TEST(work_from_before_a_capture_keeps_its_memory, WITH_DRIVER) {
    enum { FREED, RECORDED, RETAINED, WAYS };
    for (int way = 0; way < WAYS; way++) {
        weir_pool *pool = new_one_block_pool();
        CUstream busy = new_held_stream(), other = new_stream();
        void *block = take(pool, BLOCK, other);
        work_on(block, BLOCK, busy);
        if (way == RECORDED) OK(weir_pool_record_stream(pool, block, busy));
        if (way == RETAINED) OK(weir_pool_retain(pool, block));
        begin_capture(busy);
        give(pool, block, way == RECORDED ? other : busy);
        destroy_graph(end_capture(busy));
        if (way == RETAINED) give(pool, block, other);
        use_briefly(pool, BLOCK, other);
        DESTROY(pool);
    }
}
