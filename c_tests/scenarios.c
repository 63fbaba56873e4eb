/* Failures that users of other allocators have reported, each named after its report. */
#include "support.h"

/* A GiB, or a smaller stand-in where the machine could not hold `count` of them. */
static size_t gib_or_less(size_t count) {
    bool locks_real_memory = backend_is(PINNED) && !on_sim();
    return has_memory(count * GiB) && !locks_real_memory ? GiB : 128 * MiB;
}

POOL_TEST(pytorch_35901_small_blocks_do_not_pin_a_large_one, PAGED) {
    size_t unit = gib_or_less(16);
    weir_pool *pool = new_pool_with("limit=%zu", 16 * unit);
    void *small[30];
    use_briefly(pool, 11 * unit, NULL);
    for (size_t i = 0; i < 30; i++) small[i] = take(pool, unit / 64, NULL);
    use_briefly(pool, 11 * unit, NULL);
    for (size_t i = 0; i < 30; i++) give(pool, small[i], NULL);
    DESTROY(pool);
}

POOL_TEST(pytorch_110194_holes_add_up, PAGED) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    void *blocks[64];
    for (unsigned char i = 0; i < 64; i++) {
        blocks[i] = take(pool, 16 * MiB, NULL);
        stamp(blocks[i], 16 * MiB, i, NULL);
    }
    for (size_t i = 0; i < 64; i += 2) give(pool, blocks[i], NULL);
    void *large = take(pool, 512 * MiB, NULL);
    stamp(large, 512 * MiB, 200, NULL);
    for (unsigned char i = 1; i < 64; i += 2) {
        check_stamp(blocks[i], 16 * MiB, i);
        give(pool, blocks[i], NULL);
    }
    check_stamp(large, 512 * MiB, 200);
    give(pool, large, NULL);
    DESTROY(pool);
}

/* Segments cannot be joined, and returning one may block, so a few outgrown ones are kept. */
POOL_TEST(mxnet_3055_changing_sizes_do_not_pile_up, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    uint64_t seed = 5;
    for (int i = 0; i < 500; i++) {
        use_briefly(pool, 12000000 + random_below(&seed, 8000001), NULL);
        if (backend_is(PINNED)) CU(cu.CtxSynchronize());
    }
    size_t most = 20000000 + 2 * PAGE;
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, backend_is(PAGED) ? most : 3 * most);
    DESTROY(pool);
}

static pthread_barrier_t barrier;
static size_t contested_bytes;
static int winners;

static void *contend(void *pool) {
    void *block;
    pthread_barrier_wait(&barrier);
    weir_status status = weir_pool_alloc(pool, contested_bytes, NULL, &block);
    if (status == WEIR_OK) INCREMENT(winners);
    else FAILS(status, OUT_OF_MEMORY, "");
    pthread_barrier_wait(&barrier);
    give(pool, block, NULL);
    return NULL;
}

POOL_TEST(rmm_868_racing_threads_keep_to_the_limit, EVERY_BACKEND) {
    size_t unit = contested_bytes = gib_or_less(2);
    weir_pool *pool = new_pool_with("limit=%zu", 2 * unit);
    void *live = take(pool, unit, NULL);
    pthread_barrier_init(&barrier, NULL, 16);
    for (int round = 1; round <= 10; round++) {
        run_threads(16, contend, pool);
        CHECK_EQ(winners, round);
        OK(weir_pool_trim(pool, 0));
    }
    CHECK_EQ(pool_stats(pool).peak_reserved_bytes, 2 * unit);
    if (on_sim()) CHECK_LE(sim_stats().peak_physical_bytes, 2 * unit);
    give(pool, live, NULL);
    DESTROY(pool);
}

POOL_TEST(cupy_7678_the_cache_does_not_eat_the_limit, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    use_briefly(pool, 512 * MiB, NULL);
    use_briefly(pool, 768 * MiB, NULL);
    void *all = take(pool, GiB, NULL);
    refused(pool, 1, NULL);
    give(pool, all, NULL);
    DESTROY(pool);
}

POOL_TEST(tensorflow_15880_one_block_keeps_only_its_pages, EVERY_BACKEND) {
    size_t bytes = gib_or_less(4) / 64;
    weir_pool *pool = new_pool();
    void *blocks[256];
    for (size_t i = 0; i < 256; i++) blocks[i] = take(pool, bytes, NULL);
    stamp(blocks[128], bytes, 1, NULL);
    for (size_t i = 0; i < 256; i++)
        if (i != 128) give(pool, blocks[i], NULL);
    OK(weir_pool_trim(pool, 0));
    CHECK_IN(reserved(pool), bytes, bytes + 2 * PAGE);
    check_books();
    check_stamp(blocks[128], bytes, 1);
    give(pool, blocks[128], NULL);
    DESTROY(pool);
}

POOL_TEST(rmm_1156_a_size_that_would_wrap_is_refused, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    weir_stream stream = some_stream();
    void *block = use_briefly(pool, BLOCK, stream);
    uint64_t cached = reserved(pool);
    if (on_sim()) CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    FAILS(weir_pool_alloc(pool, SIZE_MAX - 3, stream, &block), INVALID_ARGUMENT, "");
    if (on_sim()) CHECK_EQ(sim_stats().calls.total, 0);
    CHECK_EQ(reserved(pool), cached);
    DESTROY(pool);
}

POOL_TEST(cupy_7742_sizes_are_not_rounded_to_powers_of_two, EVERY_BACKEND) {
    size_t unit = gib_or_less(11);
    weir_pool *pool = new_pool_with("limit=%zu", 11 * unit);
    give(pool, take(pool, 10 * unit + 1, NULL), NULL);
    CHECK_LE(reserved(pool), 10 * unit + unit / 16);
    DESTROY(pool);
}

SIM_TEST(llama_cpp_29142_smaller_address_ranges_are_used) {
    CU(sim.set_address_limit(4 * GiB));
    weir_pool *pool = new_pool_on("cuda:0", NULL);
    void *blocks[20];
    for (size_t i = 0; i < 20; i++) {
        blocks[i] = take(pool, 3 * GiB, NULL);
        work_on(blocks[i], 3 * GiB, NULL);
    }
    CHECK_EQ(sim_stats().live_allocs, 0);
    CHECK_EQ(refused(pool, 5 * GiB, NULL).cause, WEIR_OOM_ADDRESS_SPACE);
    for (size_t i = 0; i < 20; i++) give(pool, blocks[i], NULL);
    DESTROY(pool);

    CU(sim.set_address_limit(0));
    pool = new_pool_on("cuda:0", NULL);
    use_briefly(pool, 5 * GiB, NULL);
    CHECK_EQ(sim_stats().live_allocs, 1);
    DESTROY(pool);
}

static void *keep_100_mib(void *pool) {
    return take(pool, 100 * MiB, NULL);
}

POOL_TEST(mimalloc_1112_the_peak_spans_threads, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    use_briefly(pool, 100 * MiB, NULL);
    void *kept = join_thread(start_thread(keep_100_mib, pool));
    use_briefly(pool, 100 * MiB, NULL);
    CHECK_EQ(pool_stats(pool).peak_allocated_bytes, 200 * MiB);
    if (!backend_is(VIRTUAL))
        CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, 200 * MiB);
    give(pool, kept, NULL);
    DESTROY(pool);
}

GPU_TEST(pytorch_145661_mistyped_options_are_refused) {
    weir_pool *pool;
    DESTROY(new_pool_on("cuda:0", "peers=0"));
    FAILS(weir_pool_create("cuda:0", "limt=1G", &pool), INVALID_ARGUMENT, "limt");
    FAILS(weir_pool_create("cuda:0", "limit=-1", &pool), INVALID_ARGUMENT, "limit");
    FAILS(weir_pool_create("cuda:0", "limit=101%", &pool), INVALID_ARGUMENT, "limit");
    FAILS(weir_pool_create("cuda:0", "limit=", &pool), INVALID_ARGUMENT, "limit");
}

SIM_POOL_TEST(rmm_2490_merged_neighbours_keep_their_own_streams, WITH_DRIVER) {
    for (int first_done = 0; first_done < 2; first_done++) {
        weir_pool *pool = new_one_block_pool();
        use_briefly(pool, BLOCK, NULL);
        CUstream streams[] = {new_held_stream(), new_held_stream(), new_stream()};
        void *halves[] = {take(pool, BLOCK / 2, streams[0]), take(pool, BLOCK / 2, streams[1])};
        for (size_t i = 0; i < 2; i++) {
            work_on(halves[i], BLOCK / 2, streams[i]);
            give(pool, halves[i], streams[i]);
        }
        refused(pool, BLOCK, streams[1]);
        refused(pool, 1, streams[2]);
        CU(sim.release(streams[first_done]));
        refused(pool, BLOCK, streams[2]);
        CHECK(use_briefly(pool, BLOCK / 2, streams[2]) == halves[first_done]);
        if (backend_is(ON_GPU)) use_briefly(pool, BLOCK, streams[1 - first_done]);
        refused(pool, BLOCK, streams[2]);
        CU(sim.release_all());
        use_briefly(pool, BLOCK, streams[2]);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(rmm_649_a_recycled_handle_is_another_stream, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream dead = new_held_stream();
    use_briefly(pool, BLOCK, dead);
    destroy_stream(dead);
    CUstream recycled = new_stream();
    CHECK(recycled == dead);
    refused(pool, BLOCK, recycled);
    destroy_stream(recycled);
    OK(weir_pool_attach_stream(pool, recycled = new_stream()));
    refused(pool, BLOCK, recycled);
    check_pending(pool);
    DESTROY(pool);
}

POOL_TEST(megatron_6885_streams_share_one_cache, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    for (int i = 0; i < 32; i++) {
        CUstream stream = new_stream();
        if (i % 4 == 3) OK(weir_pool_attach_stream(pool, stream));
        use_briefly(pool, 256 * MiB, stream);
        CU(cu.StreamSynchronize(stream));
    }
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, 256 * MiB + 2 * PAGE);
    DESTROY(pool);
}

TEST(pytorch_25752_using_one_gpu_leaves_the_other_alone) {
    load_sim();
    const char *pools[][2] = {{"cuda:1", NULL}, {"cuda:1", "backend=plain"}, {"pinned:1", NULL}};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        weir_pool *pool = new_pool_on(pools[i][0], pools[i][1]);
        give(pool, take(pool, MiB, NULL), CU_STREAM_PER_THREAD);
        give(pool, take(pool, MiB, WEIR_STREAM_ANY), WEIR_STREAM_ANY);
        refused(pool, (size_t)1 << 50, NULL);
        OK(weir_pool_trim(pool, 0));
        DESTROY(pool);
    }
    CUcontext current;
    CU(cu.CtxGetCurrent(&current));
    CHECK(!current);
    CHECK_EQ(sim.contexts(0), 0);
}

POOL_TEST(pytorch_159594_a_capture_survives_a_failed_request, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", 4 * BLOCK);
    CUstream stream = new_stream();
    use_briefly(pool, BLOCK, NULL);
    begin_capture(stream);
    use_briefly(pool, BLOCK, stream);
    refused(pool, 5 * BLOCK, stream);
    use_briefly(pool, BLOCK / 2, stream);
    graph graph = end_capture(stream);
    OK(weir_pool_trim(pool, 0));
    replay(graph, stream);
    use_briefly(pool, BLOCK, new_stream());
    CU(cu.StreamSynchronize(stream));
    destroy_graph(graph);
    DESTROY(pool);
}

/* The card and sizes are the report's: 7.8 GiB, and 6,222,091 points with 100 neighbours each. */
POOL_TEST(frnn_4_the_message_names_the_index, ON_GPU | VIRTUAL) {
    weir_pool *pool = new_pool_on_card(7987 * MiB, "");
    const int64_t points[] = {6222091, 3}, neighbours[] = {6222091, 100};
    const char *clouds[] = {"points1", "points2", "sorted"};
    void *blocks[4], *distances;
    for (size_t i = 0; i < 3; i++)
        OK(weir_pool_alloc_tensor(pool, clouds[i], WEIR_FLOAT32, points, 2, NULL, &blocks[i]));
    OK(weir_pool_alloc_tensor(pool, "index", WEIR_INT64, neighbours, 2, NULL, &blocks[3]));
    CU(backend_is(ON_GPU) ? sim.set_external_use(0, 800 * MiB) : 0);
    if (backend_is(VIRTUAL)) OK(weir_pool_set_limit(pool, 7187 * MiB));
    FAILS(weir_pool_alloc_tensor(pool, "distances", WEIR_FLOAT32, neighbours, 2, NULL, &distances),
          OUT_OF_MEMORY, "2.32 GiB");

    const char *message = weir_last_error(), *index = strstr(message, "index");
    CHECK_HAS(message, "index");
    char *line = strndup(index, strcspn(index, "\n"));
    CHECK_HAS(message, "4.64 GiB");
    CHECK_HAS(line, "int64");
    CHECK_HAS(line, "6222091");
    for (size_t i = 0; i < 3; i++)
        CHECK(!strstr(message, clouds[i]) || strstr(message, clouds[i]) > index);
    free(line);
    for (size_t i = 0; i < 4; i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}
