/* Blocks that cross between the streams of one capture, and graphs that come and go. */
#include "support.h"

static void cross_at_each_layer(bool records, const char *options) {
    weir_pool *pool = new_pool_with("%s", options);
    CUstream stream = new_stream(), side = new_stream();
    begin_capture(stream);
    for (int layer = 0; layer < 40; layer++) {
        void *block = take(pool, BLOCK, stream);
        work_on(block, BLOCK, stream);
        order_after(side, stream);
        work_on(block, BLOCK, side);
        if (records) OK(weir_pool_record_stream(pool, block, side));
        give(pool, block, records ? stream : side);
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
